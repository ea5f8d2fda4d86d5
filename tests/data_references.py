"""The tables of docs/reference/data-commands.md and docs/reference/data-python.md, from the code. Run it to print them."""

import inspect

import typer

from rowtide_agents.data import DataManager
from rowtide_app.cli import data


def _cells(*cells):
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def _option(option):
    flags = " / ".join([*option.opts, *option.secondary_opts])
    value = "" if option.is_flag else option.metavar or "N"
    return f"{flags} {value}".strip() + "..." * option.multiple


def command_rows(command=None, words=()):
    command = command or typer.main.get_command(data.app)
    if hasattr(command, "commands"):
        return [row for word, each in command.commands.items() for row in command_rows(each, (*words, word))]
    arguments = [each.metavar for each in command.params if each.param_type_name == "argument"]
    options = [
        each
        for each in command.params
        if each.param_type_name == "option" and not each.name.endswith("_completion")
    ]
    usage = " ".join([*words, *arguments, *(_option(each) for each in options if each.required)])
    others = ["--format" if each.name == "format" else _option(each) for each in options if not each.required]
    return [_cells(f"`{usage}`", command.help, ", ".join(f"`{each}`" for each in others))]


def method_rows():
    rows = []
    for name, method in vars(DataManager).items():
        if not name.startswith("_"):
            _, *parameters = inspect.signature(method).parameters.values()
            bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
            rows.append(_cells(f"`{name}{bare}`", inspect.getdoc(method)))
    return rows


if __name__ == "__main__":
    print(*command_rows(), "", *method_rows(), sep="\n")
