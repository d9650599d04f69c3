"""Hooks for schemathesis: the few answers that are right, though no schema can say so."""

import re

import schemathesis
from schemathesis.core.failures import AcceptedNegativeData
from schemathesis.openapi.checks import RejectedPositiveData

# The descriptions in openapi.json state each of these.
RIGHT_REFUSALS = [
    # The model decides.
    "past the vocabulary",
    "the context holds",
    "allows none of this server's chunk sizes",
    # The machine decides.
    '"min_budget_ms"',
    # Two values contradict each other.
    "is above max_chunk_size",
    "`chunk_size` is given as both",
    "`decoder_input_details` is not supported in a stream",
    # A key that the schema leaves open is a near miss of a budget, or a feature that catd lacks.
    "did you mean",
    "is not supported; leave it out",
    # The JSON library's limit.
    "NUL byte in object key",
]


@schemathesis.hook
def before_load_schema(context, raw_schema):
    """A start in the past would use up every budget, and that refusal would hide other faults."""
    raw_schema["components"]["parameters"]["RequestStart"]["schema"]["examples"] = ["t=9000000000"]


@schemathesis.hook
def filter_failure(context, failure, case, response):
    """Returns whether the failure stands."""
    if isinstance(failure, RejectedPositiveData):
        return not re.search("|".join(RIGHT_REFUSALS), response.text)
    if isinstance(failure, AcceptedNegativeData):
        # A 413 is a refusal too, and HTTP has a server ignore a header that it does not know.
        return response.status_code != 413 and "x-schemathesis-unknown-property" not in case.headers
    return True
