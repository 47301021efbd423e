"""Turn an option group into a command's flags and the keys of its TOML file."""

import inspect
from collections.abc import Callable
from dataclasses import Field, fields
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from detect_eval.errors import InputError
from detect_eval.options.declare import FLAG, OptionGroup, flag_name

_CONFIG = inspect.Parameter(
    "config",
    inspect.Parameter.KEYWORD_ONLY,
    default=None,
    annotation=Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Read options from this file. Flags win over it.")
    ],
)


class GroupedHelp(TyperCommand):
    """Plain help with a heading for each option group. The boxed kind cuts long flags short at 80 columns."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                heading = getattr(parameter, "rich_help_panel", None) or f"{parameter.param_type_name.title()}s"
                sections.setdefault(heading, []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def with_flags(group: type[OptionGroup]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command `--config` and a flag per option; it receives them, checked, as its last parameter, `options`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        own = list(inspect.signature(command).parameters.values())[:-1]
        parameters = [*own, _CONFIG, *(_flag(group, entry) for entry in fields(group))]

        @wraps(command)
        def call(config: Path | None, **values: Any) -> None:
            arguments = {parameter.name: values.pop(parameter.name) for parameter in own}
            from_file = _read_config(config, group) if config else {}
            typed = {name: value for name, value in values.items() if value not in (None, [])}
            command(**arguments, options=group(**from_file | group.converted(typed, Path())))

        vars(call)["__signature__"] = inspect.Signature(parameters)
        call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return call

    return decorate


def _flag(group: type[OptionGroup], entry: Field[Any]) -> inspect.Parameter:
    kind, name = entry.metadata["kind"], flag_name(entry.name)
    home = next(base for base in reversed(group.__mro__) if entry.name in getattr(base, "__dataclass_fields__", ()))
    description = entry.metadata["description"]
    if entry.default not in (None, ()) and kind is not FLAG:
        description += f" Default: {','.join(entry.default) if isinstance(entry.default, tuple) else entry.default}."
    flag = typer.Option(
        f"{name}/--no-{name[2:]}" if kind is FLAG else name,
        *filter(None, [entry.metadata["short"]]),
        metavar=kind.metavar or None,
        help=description,
        show_default=False,
        rich_help_panel=home.__doc__,
    )
    # Flags arrive as text, or None if not typed: the option's own kind checks them, as it does the file's values.
    value_type = bool if kind is FLAG else list[str] if kind.repeatable else str
    annotation = Annotated[value_type | None, flag]  # type: ignore[valid-type]
    return inspect.Parameter(entry.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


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
        raise InputError(f"{path}: {error}") from None
