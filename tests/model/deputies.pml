/* The rules of election/core/liaison.py, for Spin. `python -m model` checks them, and checks that
 * each -DBROKEN=N gives two leaders.
 *
 * One leader and two standbys. Time passes in ticks. Any message may be lost or late, and any write
 * may land late, or land with no answer. Sessions are numbered, so the search ends when the numbers
 * and the leader's writes run out. Locks that go back in time are left to the simulator.
 */
#ifndef BROKEN
#define BROKEN 0
#endif
#define ALONE 1
#define IGNORE_UNANSWERED_CREW 2
#define TRUST_UNANSWERED_REMOVAL 3
#define COUNT_FROM_ANSWER 4
#define ANY_SESSION 5
#define ANSWER_AGAIN 6
#define LATE_FAREWELL 7

/* In ticks: until the work is dead, from a heartbeat's sending; and until a standby gives up. */
#define DEAD 2
#define GIVE_UP 2
#define SESSIONS 2
#define WRITES 2
#define NONE 3
#define FOREVER 3

/* A crew has a session for each standby, or 0. Write w has crew w; the first has no deputies. */
#define crew(w, d) crews[2 * (w) + (d)]
#define promise(d, s) promises[3 * (d) + (s)]
byte crews[2 * WRITES + 2];
/* The last write that was sent, the one that the lock holds, and the one that the leader knows of. */
byte sent, stored, known;
/* For each write, the one that it is conditional on. */
byte base[WRITES + 1];
/* The ticks for which each session still lets the work run. */
byte promises[6];
/* The ages of the heartbeat and the answer on their way, both from the heartbeat's sending. */
byte beat[2] = NONE, answer[2] = NONE, answered[2];
/* Each standby's last session, the ticks until it gives up, and whether it has exited. */
byte session[2], patience[2];
bool exited[2];
/* The sessions that a standby has known or said to be over, as a bit for each. */
byte over[2];
bool working = true;

#define covers(w, d) (crew(w, d) && promise(d, crew(w, d)))
#define allows(w) ((!crew(w, 0) && !crew(w, 1)) || covers(w, 0) || covers(w, 1))
#if BROKEN == IGNORE_UNANSWERED_CREW
#define binds(w) ((w) == known)
#elif BROKEN == TRUST_UNANSWERED_REMOVAL
#define binds(w) ((w) == sent)
#else
#define binds(w) (known <= (w) && (w) <= sent)
#endif
#define may_work ((!binds(0) || allows(0)) && (!binds(1) || allows(1)) && (!binds(2) || allows(2)))
#if BROKEN == ANY_SESSION
#define gone(d) (!crew(stored, d) || over[d])
#else
#define gone(d) (!crew(stored, d) || over[d] & 1 << crew(stored, d))
#endif
#if BROKEN == ALONE
#define deserted ((crew(stored, 0) && gone(0)) || (crew(stored, 1) && gone(1)))
#else
#define deserted ((crew(stored, 0) || crew(stored, 1)) && gone(0) && gone(1))
#endif
#define fresh(d) (promise(d, 2) -> 2 : (promise(d, 1) -> 1 : 0))

inline age(x) { x = (x < DEAD -> x + 1 : x) }
inline run_down(x) { x = (x && x != FOREVER -> x - 1 : x) }

inline tick(d) {
    run_down(promise(d, 1)); run_down(promise(d, 2)); age(beat[d]); age(answer[d]);
    over[d] = over[d] | (patience[d] == 1 && !exited[d] -> 1 << session[d] : 0);
    run_down(patience[d])
}

inline write(first, second) {
    sent++; base[sent] = known; crew(sent, 0) = first; crew(sent, 1) = second
}

inline standby(d) {
    if
    :: d_step { beat[d] = 0 }
    :: d_step { beat[d] != NONE && !exited[d] && (patience[d] || session[d] < SESSIONS) ->
        session[d] = (patience[d] || (BROKEN == ANSWER_AGAIN && session[d]) -> session[d] : session[d] + 1);
        patience[d] = GIVE_UP; answer[d] = beat[d]; answered[d] = session[d]; beat[d] = NONE }
    :: d_step { answer[d] != NONE ->
        answer[d] = (BROKEN == COUNT_FROM_ANSWER -> DEAD : DEAD - answer[d]);
        promise(d, answered[d]) = (answer[d] > promise(d, answered[d]) -> answer[d] : promise(d, answered[d]));
        answer[d] = NONE; answered[d] = 0 }
    :: d_step { !exited[d] && (patience[d] || (BROKEN == LATE_FAREWELL && session[d])) ->
        exited[d] = true; promise(d, session[d]) = FOREVER }
    fi
}

active proctype cluster() {
end:
    do
    :: standby(0)
    :: standby(1)
    :: d_step { working -> tick(0); tick(1); working = may_work }
    /* The leader stores a crew of standbys that have answered, or of none. */
    :: d_step { working && sent < WRITES -> write(0, 0) }
    :: d_step { working && sent < WRITES && fresh(0) -> write(fresh(0), 0) }
    :: d_step { working && sent < WRITES && fresh(1) -> write(0, fresh(1)) }
    :: d_step { working && sent < WRITES && fresh(0) && fresh(1) -> write(fresh(0), fresh(1)) }
    :: d_step { sent >= 1 && stored == base[1] -> stored = 1 }
    :: d_step { sent >= 2 && stored == base[2] -> stored = 2 }
    :: d_step { known = stored }
    /* A deputy's write is conditional on the crew that it judged, so it lands only on that one. */
    :: d_step { deserted -> assert(!working) }
    od
}
