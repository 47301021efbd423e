"""Read the scores of a comparison, from the object or from the metrics.json that any release saved."""

from pathlib import Path
from typing import Annotated

import msgspec

from detect_eval.comparison import Comparison
from detect_eval.messages import InputError
from detect_eval.options.declare import expanded
from detect_eval.plain import plain
from detect_eval.protocols import PROTOCOLS
from detect_eval.text.methods import rule_records


class SavedScores(msgspec.Struct):
    """What a table of several data sets needs of each."""

    protocol: str
    """Such as "COCO protocol"."""
    rules: str
    """The rules behind the counts and F1, such as "box IoU 0.5, COCO protocol"."""
    ap_rules: str
    """The rules behind AP, such as "box IoU 0.5 to 0.95, COCO protocol"."""
    scores: dict[str, dict[str, list[float | None]]]
    """By model and by score, the value of each run."""


class _Model(msgspec.Struct):
    name: str
    threshold: float | None
    mean: dict[str, float | None]
    micro: dict[str, float | None]
    map: float | None
    coco: dict[str, float | None]


class _MetricsFile(msgspec.Struct):
    """A comparison's metrics.json. Release 0.1 wrote no `rules` or `scores`, and 0.2 no `ap_rules`."""

    iou: float
    protocol: str
    matching: str
    geometry: str
    models: Annotated[list[_Model], msgspec.Meta(min_length=1)]
    rules: str | None = None
    ap_rules: str | None = None
    scores: dict[str, dict[str, list[float | None]]] | None = None


def saved_scores(source: Comparison | str | Path) -> SavedScores:
    """Return the scores of a comparison, of the folder that it was saved in, or of the metrics.json there."""
    if isinstance(source, Comparison):
        scores = {name: plain(dict(source.scores(name))) for name in source.names}
        protocol = f"{source.baseline.options.rules.title} protocol"
        return SavedScores(protocol=protocol, scores=scores, **rule_records(source.baseline))
    advice = "Give a folder that `detect-eval compare` wrote, or in Python what `compare` returned."
    try:
        path = expanded(source)
        file = msgspec.json.decode((path / "metrics.json" if path.is_dir() else path).read_bytes(), type=_MetricsFile)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}. {advice}", code="cannot-read") from None
    except (msgspec.MsgspecError, TypeError):
        raise InputError(f"{source!s:.200}: this holds no comparison. {advice}", code="not-a-comparison") from None
    protocol = f"{PROTOCOLS[file.protocol].title if file.protocol in PROTOCOLS else file.protocol} protocol"
    matching = ", class-blind matching" if file.matching == "class-blind" else ""
    return SavedScores(
        protocol=protocol,
        rules=file.rules or f"{file.geometry} IoU {file.iou:g}, {protocol}{matching}",
        ap_rules=file.ap_rules or protocol,
        scores=file.scores or {model.name: _scores_of(model) for model in file.models},
    )


def _scores_of(model: _Model) -> dict[str, list[float | None]]:
    micro = {f"micro_{name}": value for name, value in model.micro.items()}
    scores = {"threshold": model.threshold, **model.mean, **micro, "map": model.map, **model.coco}
    return {name: [value] for name, value in scores.items()}
