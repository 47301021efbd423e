"""Turn an option group into a command's flags and the keys of its TOML file."""

from collections.abc import Callable
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

import click

from detect_eval.cli.terminal import warn
from detect_eval.messages import InputError, with_flags
from detect_eval.options.declare import FLAG, OptionGroup, description, flag_name

# Whether a path can be read is for the readers to say, in their own words.
ANY_PATH = click.Path(path_type=Path, readable=False)


class OptionsCommand(click.Command):
    """A command with `--config` and a flag for each option of a group. Its function gets them as `options`."""

    def __init__(self, *, group: type[OptionGroup], callback: Callable[..., int | None], **settings: Any) -> None:
        def call(config: Path | None, **values: Any) -> int | None:
            flags = {entry.name: values.pop(entry.name) for entry in fields(group)}
            typed = group.converted({name: value for name, value in flags.items() if value != ()}, Path())
            return callback(**values, options=group(**(_yielding_to(typed, config, group) if config else {}) | typed))

        super().__init__(callback=call, **settings)
        help_text = "Read options from this file. Flags win over it."
        self.params.append(click.Option(["--config"], type=ANY_PATH, metavar="FILE.toml", help=help_text))
        self.params += map(_flag, fields(group))
        # An option's heading is the docstring of the group that declares it.
        bases = [base for base in group.__mro__ if issubclass(base, OptionGroup) and base is not OptionGroup]
        self.headings = {entry.name: str(base.__doc__) for base in bases for entry in fields(base)}

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections.setdefault(self.headings.get(str(parameter.name), "Options"), []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def _flag(entry: Field[Any]) -> click.Option:
    """It gives text, or None if not typed: the option's own kind checks that, as it does the file's values."""
    kind, name = entry.metadata["kind"], flag_name(entry.name)
    if kind is FLAG:
        return click.Option([f"{name}/--no-{name[2:]}"], default=None, help=with_flags(description(entry)))
    names = [name, *filter(None, [entry.metadata["short"]])]
    return click.Option(names, multiple=kind.repeatable, metavar=kind.metavar, help=with_flags(description(entry)))


def _yielding_to(typed: dict[str, Any], config: Path, group: type[OptionGroup]) -> dict[str, Any]:
    """The file's values, less those that a flag rules out, as --threshold does a floor."""

    def agree(values: dict[str, Any]) -> bool:
        try:
            return bool(group(**values))
        except InputError:
            return False

    stored = _read_config(config, group)
    if agree(stored | typed) or not (agree(stored) and agree(typed)):
        return stored
    ruled_out = [name for name, value in stored.items() if not agree({name: value} | typed)]
    warn(f"The flags take the place of {', '.join(ruled_out)} in {config}.")
    return {name: value for name, value in stored.items() if name not in ruled_out}


def _read_config(path: Path, group: type[OptionGroup]) -> dict[str, Any]:
    import tomllib

    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
        return group.converted({key.lower().replace("-", "_"): value for key, value in table.items()}, path.parent)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path after --config.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. Write one `key = value` a line.") from None
    except InputError as error:
        raise error.prefixed(f"{path}: ") from None
