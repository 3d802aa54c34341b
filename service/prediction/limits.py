"""How much one request may ask. With these the predictor's memory has a bound."""

from bnode.data.uploads.limits import Limit

_IN_PARTS = "send the examples in several requests"

JSON_BYTES = Limit(64 << 20, "bytes", f"send an array as a .npy file, or {_IN_PARTS}")
JSON_COMPOUNDS = Limit(8_000_000, "lists, objects and texts", JSON_BYTES.mend)
FORECAST_VALUES = Limit(500_000, "values", "ask for at most 10,000 times or points in one request")
FILE_BYTES = Limit(512 << 20, "bytes", f"upload it as a data set, or {_IN_PARTS}")
UNPACKED_BYTES = Limit(2 << 30, "unpacked bytes", _IN_PARTS)
EXAMPLES = Limit(100_000, "examples", f"choose a smaller split, or {_IN_PARTS}")
INPUT_VALUES = Limit(1 << 27, "input values", _IN_PARTS)
ANSWER_NUMBERS = Limit(
    5_000_000, "numbers", "send fewer examples or, with per_draw, select fewer draws with thin"
)
SECONDS = 900
WAITING_REQUESTS = 32
