"""Writes cli.md from the commands themselves."""

from pathlib import Path

import click

from cora.cli import main


def sections(command, context, seen):
    if isinstance(command, click.Group):
        for name, each in command.commands.items():
            yield from sections(each, click.Context(each, context, name, show_default=True), seen)
        return
    yield f"## {context.command_path}\n"
    yield f"`{context.command_path} {' '.join(command.collect_usage_pieces(context))}`\n"
    yield " ".join(command.help.split()) + "\n"
    rows, shared = [], {}
    for option in command.params:
        if isinstance(option, click.Option) and (record := option.get_help_record(context)):
            first = seen.setdefault(record, context.command_path)
            if first == context.command_path:
                rows.append("| `{}` | {} |".format(*(part.replace("|", r"\|") for part in record)))
            else:
                shared.setdefault(first, []).append(f"`{option.opts[0]}`")
    if rows:
        yield "\n".join(["| Option | |", "|---|---|", *rows, ""])
    for first, names in shared.items():
        yield f"As for `{first}`: {', '.join(names)}.\n"


def page():
    intro = (
        "# Commands\n\nRows go to standard output, and everything else to standard error. Each command has `--help`.\n"
    )
    return "\n".join([intro, *sections(main, click.Context(main, info_name="cora"), {})])


if __name__ == "__main__":
    Path(__file__).with_name("cli.md").write_text(page(), encoding="utf-8")
