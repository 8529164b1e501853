"""Copy reports into documentation: `python -m neurodyn.studies.publish RESULTS... [--docs FOLDER]`."""

import argparse
import json
from pathlib import Path

from neurodyn_exporters.errors import InputError, NeurodynError
from neurodyn_exporters.files import PathLike, atomic_write


def publish(results: PathLike, docs: PathLike = "docs/studies") -> Path:
    """Write `docs`/STUDY.md and `docs`/STUDY/*.png in place of an earlier page, and return the page."""
    name, page, figures = _read(Path(results))
    for file, content in figures.items():
        page = page.replace(f"](figures/{file})\n", f"]({name}/{file})\n")
        with atomic_write(Path(docs, name, file), overwrite=True) as draft:
            draft.write_bytes(content)
    path = Path(docs, f"{name}.md")
    earlier = path.read_text("utf-8") if path.exists() else ""
    with atomic_write(path, overwrite=True) as draft:
        draft.write_text(page, "utf-8")
    for figure in Path(docs, name).glob("*.png"):
        if figure.name not in figures and f"]({name}/{figure.name})" in earlier:
            figure.unlink()
    return path


def _read(results: Path) -> tuple[str, str, dict[str, bytes]]:
    try:
        summary = json.loads((results / "summary.json").read_bytes())
        files = [Path(f"{figure['name']}.png").name for figure in summary["figures"]]
        figures = {file: (results / "figures" / file).read_bytes() for file in files}
        return Path(summary["study"]).name, (results / "report.md").read_text("utf-8"), figures
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{results} holds no whole report ({error}); run `neurodyn reproduce` on it"
        ) from error


def main() -> None:
    parser = argparse.ArgumentParser(description="Copy studies' reports and figures into documentation.")
    parser.add_argument("results", nargs="+", help="folders that `neurodyn reproduce` wrote")
    parser.add_argument("--docs", default="docs/studies", help="where the pages go (default: %(default)s)")
    arguments = parser.parse_args()
    try:
        for results in arguments.results:
            print(publish(results, arguments.docs))
    except NeurodynError as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
