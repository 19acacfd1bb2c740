"""The report as one HTML page, with no script and nothing to fetch."""

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from petac_validation.report import plots, published
from petac_validation.report.rows import SHAPE_ONLY
from petac_validation.report.summary import Report

SCORES = (
    ("mae_hu", "Synthetic CT, MAE in the body, HU", ".0f"),
    ("bone_dice", "Bone, Dice", ".2f"),
    ("correction_factor_percent", "Correction factor, %", "+.1f"),
    ("worst_slab_percent", "Correction factor, worst 12 cm, %", "+.1f"),
    ("uptake_percent", "Mean uptake in the body, %", "+.1f"),
    *(
        (basis + column, name, form)
        for basis in ("", SHAPE_ONLY)
        for column, name, form in (
            ("nmse_percent", "Corrected PET, NMSE, %", ".1f"),
            ("lung_percent", "Lung, %", "+.1f"),
        )
    ),
)


def render_html(report: Report) -> str:
    return _render("report.html", report, size_plots=plots.size_plots(report), lesion_plots=plots.lesion_plots(report))


def render_text(report: Report) -> str:
    """The scores alone, for a terminal."""
    return _render("scores.txt", report)


def _render(template: str, report: Report, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": _number, "count": _count}
    values |= {"report": report, "overall": report.overall, "basis": report.basis, "published": published}
    return environment.get_template(template).render(values, all_scores=SCORES)


def _number(value: float | None, form: str = ".1f") -> str:
    return "\N{EN DASH}" if value is None else format(value, form)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
