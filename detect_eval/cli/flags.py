"""Turn an option group into a command's flags and the keys of its TOML file."""

import tomllib
from collections.abc import Callable, Sequence
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

import click

from detect_eval.cli.terminal import warn
from detect_eval.messages import InputError, with_flags
from detect_eval.options.declare import FLAG, OptionGroup, description, flag_name

# The readers report a path that cannot be read, with better messages than click's.
ANY_PATH = click.Path(path_type=Path, readable=False)


class OptionsCommand(click.Command):
    """A command with `--config` and a flag for each option of `group`. Its function receives them as `options`.

    `--help` lists the `common` options first.
    """

    def __init__(
        self,
        *,
        group: type[OptionGroup],
        callback: Callable[..., int | None],
        common: Sequence[str] = (),
        **settings: Any,
    ) -> None:
        def call(config: Path | None, **values: Any) -> int | None:
            flags = {entry.name: values.pop(entry.name) for entry in fields(group)}
            typed = group.converted({name: value for name, value in flags.items() if value != ()}, Path())
            given = _config_values(config, typed, group) | typed if config else typed
            if given.get("thresholds"):
                from detect_eval.thresholds.conditions import with_stored_options  # Loads NumPy.

                given = group.converted(with_stored_options(given), Path())
            return callback(**values, options=group(**given))

        super().__init__(callback=call, **settings)
        help_text = "Read options from this file. Flags override it."
        self.params.append(click.Option(["--config"], type=ANY_PATH, metavar="FILE.toml", help=help_text))
        self.params += map(_flag, fields(group))
        # An option's heading is the docstring of the group that declares it.
        bases = [base for base in group.__mro__ if issubclass(base, OptionGroup) and base is not OptionGroup]
        self.headings = {entry.name: str(base.__doc__) for base in bases for entry in fields(base)}
        self.common = common

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = (parameter for parameter in self.get_params(ctx) if isinstance(parameter, click.Option))
        records = {str(option.name): record for option in options if (record := option.get_help_record(ctx))}
        sections = {"Common options": [records.pop(name) for name in self.common]} if self.common else {}
        for name, record in records.items():
            sections.setdefault(self.headings.get(name, "Options"), []).append(record)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


def _flag(entry: Field[Any]) -> click.Option:
    """Return the flag for an option. It yields plain text, which the option converts as it does a TOML value."""
    kind, name, help_text = entry.metadata["kind"], flag_name(entry.name), with_flags(description(entry))
    if kind is FLAG:
        return click.Option([f"{name}/--no-{name[2:]}"], default=None, help=help_text)
    names = [name, *filter(None, [entry.metadata["short"]])]
    return click.Option(names, multiple=kind.repeatable, metavar=kind.metavar, help=help_text)


def _config_values(config: Path, typed: dict[str, Any], group: type[OptionGroup]) -> dict[str, Any]:
    """Return the file's values, without those that conflict with a typed flag, as a floor does with --threshold."""

    def is_valid(values: dict[str, Any]) -> bool:
        try:
            group(**values)
        except InputError:
            return False
        return True

    stored = _read_config(config, group)
    # If the file or the flags are invalid by themselves, the caller reports that.
    if is_valid(stored | typed) or not (is_valid(stored) and is_valid(typed)):
        return stored
    dropped = [name for name, value in stored.items() if not is_valid({name: value} | typed)]
    warn(f"Warning: The flags conflict with {', '.join(dropped)} in {config}, which is neither applied nor checked.")
    return {name: value for name, value in stored.items() if name not in dropped}


def _read_config(path: Path, group: type[OptionGroup]) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
        return group.converted({key.lower().replace("-", "_"): value for key, value in table.items()}, path.parent)
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. Check the path of the configuration file.", code="cannot-read"
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.", code="not-utf8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Write one `key = value` per line.", code="invalid-toml"
        ) from None
    except InputError as error:
        raise error.prefixed(f"{path}: ") from None
