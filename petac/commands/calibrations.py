"""`petac calibrations`"""

import json
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from petac.options import ConfigOption, DataDirOption


def _id_option(text: str) -> Any:
    return typer.Option(metavar="ID", help=text)


def command(
    accept: Annotated[str | None, _id_option("Accept what this setup's exams give now.")] = None,
    withdraw: Annotated[str | None, _id_option("End this calibration.")] = None,
    release: Annotated[str | None, _id_option("Deliver the held results that this calibration covers.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Show each scanner, protocol and tracer: its exams so far, its calibration, and what is still missing."""
    from petac_jobs import calibrations
    from petac_jobs.settings.loading import load_settings
    from petac_jobs.site import open_site
    from petac_jobs.store.audit import Actor
    from petac_validation.acceptance import describe_setup

    site, actor = open_site(load_settings(config, data_dir=data_dir)), Actor("command line")
    for setup_id, act in ((withdraw, calibrations.withdraw), (accept, calibrations.accept)):
        if setup_id:
            act(site, actor, setup_id)
    if release:
        typer.echo(f"Released: {calibrations.release(site, actor, release)}", err=as_json)
    entries = calibrations.overview(site)
    if as_json:
        typer.echo(json.dumps({"calibrations": entries}, indent=2))
        return
    for entry in entries:
        setup = describe_setup(calibrations.SETUPS.validate_python(entry))
        typer.echo("\n".join([f"{entry['id']}: {entry['status']}", setup, *_lines(entry), ""]))
    if not entries:
        typer.echo("There is none yet. Add validate = true to a rule, or run `petac calibrate`.")


def _lines(entry: dict[str, Any]) -> Iterator[str]:
    if accepted := entry["accepted"]:
        yield f"Accepted on {accepted['measured_on']}, from {accepted['exams']} exams: {_figures(accepted)}"
    if (measured := entry["measured"])["exams"]:
        yield f"Patients so far: {measured['patients']} of {measured['patients_needed']}: {_figures(measured)}"
    if entry["status"] != "accepted":
        yield from (f"Missing: {one['detail']}" for one in entry["missing"])
    if left_out := len(entry["unscored"]) + sum(bool(exam["left_out"]) for exam in entry["exams"]):
        yield f"Exams left out: {left_out}; --json says why"
    if entry["held"]:
        yield f"Held results: {entry['held']}, of which {entry['releasable']} can be released"


def _figures(found: dict[str, Any]) -> str:
    forms = {
        "limits_percent": "mean uptake {0[0]:+.1f} to {0[1]:+.1f} %",
        "hot_spot_limits_percent": "hot spots {0[0]:+.1f} to {0[1]:+.1f} %",
        "diameters_mm": "trunks of {0[0]:.0f} to {0[1]:.0f} mm",
        "table_cm2": "a table like {0:.0f} cm2 of water",
    }
    scale = f"scale {found['scale']:.5g}" if found["scale"] else "no scale needed"
    return "; ".join([scale, *(form.format(found[name]) for name, form in forms.items() if found[name])])
