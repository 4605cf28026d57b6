"""Which precision a problem's types ask for."""

from collections.abc import Collection

from workbench.core.request import Precision, PrecisionSetting

_COMPUTED_IN = ("bfloat16", "float16", "float32", "float64")


def sixteen_bit_type(outputs: Collection[str], given: Collection[str]) -> str | None:
    """The type of a 16-bit problem: that of its outputs, or if these are discrete, of its inputs and parameters."""
    names = outputs if any(name in outputs for name in _COMPUTED_IN) else given
    return next((name for name in ("bfloat16", "float16") if name in names), None)


def resolved(setting: PrecisionSetting, sixteen_bit: str | None) -> Precision:
    if setting != "auto":
        return setting
    return "half" if sixteen_bit else "tf32"
