"""The events by which a controller tells an object's owner of trouble, and which the doctor reads.

Their `action` is the controller's name. Each is a Warning, but for the one that ends the trouble.
"""

# Their `reportingComponent`, since other operators use some of the same reasons.
REPORTER = "tenure.dev/controller"

FAILING = "ReconcileFailed"
TEMPORARY = "TemporaryError"
PERMANENT = "PermanentError"
MISFIT = "DoesNotFit"
HELD = "DeletionHeld"
RECOVERED = "Recovered"
