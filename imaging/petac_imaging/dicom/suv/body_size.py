"""The patient's weight, and the other measures of size that an SUV may have been normalised by (PS3.3 C.8.9.1.1.3)."""

from collections.abc import Callable

from petac_imaging.dicom.files.header import Header
from petac_imaging.dicom.suv.evidence import HEIGHT_M, WEIGHT_KG, Evidence, Supplied

Formula = Callable[[float, float], float]
"""A measure of size, from the weight in kg and the height in cm."""


def _james(factor: float, coefficient: float) -> Formula:
    return lambda kg, cm: factor * kg - coefficient * (kg / cm) ** 2


def _janmahasatian(offset: float, coefficient: float) -> Formula:
    return lambda kg, cm: 9270 * kg / (offset + coefficient * kg / (cm / 100) ** 2)


def _du_bois(kg: float, cm: float) -> float:
    """Return the body surface in 1,000 cm2, the unit that takes the place of kilograms in an SUV by surface."""
    return 0.07184 * kg**0.425 * cm**0.725


_MALE_AND_FEMALE: dict[str, tuple[Formula, Formula]] = {
    "LBM": (_james(1.10, 120), _james(1.07, 148)),
    "LBMJAMES128": (_james(1.10, 128), _james(1.07, 148)),
    "LBMJANMA": (_janmahasatian(6680, 216), _janmahasatian(8780, 244)),
    "IBW": (lambda kg, cm: 48.0 + 1.06 * (cm - 152), lambda kg, cm: 45.5 + 0.91 * (cm - 152)),
    "BSA": (_du_bois, _du_bois),
}


def read_weight_kg(header: Header, supplied: Supplied, evidence: Evidence) -> float | None:
    """Return the supplied weight, or else the header's."""
    weight = supplied.weight_kg or header.positive("PatientWeight")
    return _measure(weight, "PatientWeight", bool(supplied.weight_kg), WEIGHT_KG, ("kg", "g", 1000), evidence)


def read_height_m(header: Header, supplied: Supplied, evidence: Evidence) -> float | None:
    """Return the supplied height, or else the header's."""
    height = supplied.height_m or header.positive("PatientSize")
    return _measure(height, "PatientSize", bool(supplied.height_m), HEIGHT_M, ("m", "cm", 100), evidence)


def to_body_weight(suv_type: str, header: Header, supplied: Supplied, evidence: Evidence) -> float | None:
    """Return SUVbw for one unit of an SUV of another type."""
    evidence.use("SUVType", suv_type)
    if suv_type == "BW":
        return 1.0
    if suv_type not in _MALE_AND_FEMALE:
        evidence.lack("SUVType", "is not a type that the standard defines")
        return None
    weight_kg, height_m = read_weight_kg(header, supplied, evidence), read_height_m(header, supplied, evidence)
    male, female = _MALE_AND_FEMALE[suv_type]
    sex = header.text("PatientSex").upper()
    formulas = [male] if male is female else {"M": [male], "F": [female], "O": [male, female]}.get(sex)
    if formulas is None:
        evidence.lack("PatientSex", "is not M, F or O")
    elif male is not female:
        evidence.use("PatientSex", sex)
    if not (formulas and weight_kg and height_m):
        return None
    size = sum(formula(weight_kg, height_m * 100) for formula in formulas) / len(formulas)
    if size <= 0:
        evidence.lack("PatientSize", f"and the weight lie outside the range of the formula for {suv_type}")
        return None
    return weight_kg / size


def _measure(
    value: float | None,
    keyword: str,
    supplied: bool,
    limits: tuple[float, float],
    units: tuple[str, str, int],
    evidence: Evidence,
) -> float | None:
    """Return the value in the standard's unit, although some scanners write the smaller one."""
    unit, small_unit, per_unit = units
    option = "--weight-kg" if unit == "kg" else "--height-m"
    if value is None:
        evidence.lack(keyword, option=option)
    elif limits[0] <= value <= limits[1]:
        evidence.use(keyword, f"{value:g} {unit}" + (", supplied by the user" if supplied else ""))
        return value
    elif value >= per_unit and limits[0] <= value / per_unit <= limits[1]:
        evidence.use(keyword, f"{value:g}, taken as {small_unit}")
        return value / per_unit
    else:
        evidence.lack(keyword, f"is {value:g}, which is no likely value in {unit} or {small_unit}", option)
    return None
