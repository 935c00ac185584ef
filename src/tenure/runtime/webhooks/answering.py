"""The webhooks' HTTP handlers, which keep what a review may cost within limits."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import nullcontext
from functools import partial

import msgspec
from aiohttp import web

from tenure.errors import TenureError
from tenure.kube.resources import Object
from tenure.runtime.client.access import Access
from tenure.runtime.client.call import Call
from tenure.runtime.spec.declarations import Admission, Declarations
from tenure.runtime.webhooks.configurations import CONVERT_PATH, TIMEOUT
from tenure.runtime.webhooks.conversion import Converter
from tenure.runtime.webhooks.nesting import Folds, brackets
from tenure.runtime.webhooks.reviews import admit

MIB = 2**20
# An API server takes no object over 3 MiB. A conversion has a whole list in one review.
LARGEST_ADMISSION, LARGEST_CONVERSION = 8 * MIB, 64 * MIB
# Each mapping or list takes over twenty times more room in Python than in JSON.
MOST_CONTAINERS = 250_000
# Larger reviews are answered one at a time.
SMALL = MIB // 4

Respond = Callable[[bytes, Folds], Awaitable[Object]]


class _Head(msgspec.Struct, rename="camel", gc=False):
    """What every object has."""

    api_version: str
    kind: str


class _Request(msgspec.Struct):
    """What every request has. Objects that are not objects fail here, before they take room."""

    uid: str
    objects: list[_Head] = []


class _Review(_Head):
    """A review, whose request has not been decoded yet."""

    request: msgspec.Raw


class _Conversion(msgspec.Struct):
    """A request for a conversion, whose objects are decoded one at a time."""

    objects: list[msgspec.Raw]
    wanted: str = msgspec.field(name="desiredAPIVersion")


def application(
    declarations: Declarations, access: Access, stored: Collection[str]
) -> web.Application:
    """`stored` has the versions that etcd may hold, and is kept current by the caller."""

    async def admission_of(admission: Admission, text: bytes, folds: Folds) -> Object:
        if len(brackets(text)) > 2 * MOST_CONTAINERS:
            raise _too_large(f"{MOST_CONTAINERS} mappings and lists")
        request = msgspec.json.decode(text, type=Object)
        return await admit(admission, declarations, access, folds, request)

    async def conversion(text: bytes, folds: Folds) -> Object:
        request = msgspec.json.decode(text, type=_Conversion)
        converter, converted = (
            Converter(declarations, Call(access, "conversion"), folds, stored),
            [],
        )
        try:
            for each in request.objects:
                if len(each) > LARGEST_ADMISSION // 2:
                    raise _too_large(f"{LARGEST_ADMISSION // 2 // MIB} MiB for each object")
                obj = await converter.convert(msgspec.json.decode(each), request.wanted)
                converted.append(msgspec.Raw(msgspec.json.encode(obj)))
                await asyncio.sleep(0)
        except TenureError as error:
            return {"result": {"status": "Failure", "message": str(error)}}
        return {"result": {"status": "Success"}, "convertedObjects": converted}

    app, turn = web.Application(), asyncio.Lock()
    for admission in declarations.admissions:
        respond = partial(admission_of, admission)
        app.router.add_post(admission.path, partial(_answer, respond, LARGEST_ADMISSION, turn))
    # An admission may read through a conversion, so the two cannot wait for the same turn.
    handler = partial(_answer, conversion, LARGEST_CONVERSION, asyncio.Lock())
    app.router.add_post(CONVERT_PATH, handler)
    return app


def _too_large(limit: str) -> web.HTTPException:
    text = f"the review is too large: the limit is {limit}\n"
    return web.HTTPRequestEntityTooLarge(0, 0, text=text)


async def _answer(
    respond: Respond, largest: int, turn: asyncio.Lock, request: web.Request
) -> web.Response:
    size, folds = request.content_length or largest, Folds()
    if size > largest:
        raise _too_large(f"{largest // MIB} MiB")
    async with turn if size > SMALL else nullcontext():
        try:
            async with asyncio.timeout(TIMEOUT):
                text = await request.clone(client_max_size=largest + 1).read()
            text = await asyncio.to_thread(folds.fold, text) if size > SMALL else folds.fold(text)
            review = msgspec.json.decode(text, type=_Review)
            uid = msgspec.json.decode(review.request, type=_Request).uid
            response = {"uid": uid} | await respond(bytes(review.request), folds)
        except (msgspec.DecodeError, RecursionError, TimeoutError):
            return web.Response(status=400, text="this is not a review from an API server\n")
        answer = {"apiVersion": review.api_version, "kind": review.kind, "response": response}
        body = folds.unfold(msgspec.json.encode(answer))
        return web.Response(body=body, content_type="application/json")
