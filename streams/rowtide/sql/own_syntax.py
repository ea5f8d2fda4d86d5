"""Recognises the statements that are Rowtide's own, by their verb and their kind of object."""

from sqlglot import exp
from sqlglot.parser import Parser

from rowtide.errors import QueryError
from rowtide.sql import account_syntax, foreign_syntax, object_syntax
from rowtide.sql.forms import Reader

GRAMMARS = object_syntax.GRAMMARS | foreign_syntax.GRAMMARS | account_syntax.GRAMMARS
_VERBS = ("CREATE", "ALTER", "DROP", "VERIFY", "EXPLAIN")


def parse_own(parser: Parser) -> exp.Expr | None:
    """None, with nothing consumed, for one that is sqlglot's to parse."""
    start = parser._index
    if not parser._match_texts(_VERBS):
        return None
    verb = parser._prev.text.upper()
    replace = verb == "CREATE" and parser._match_text_seq("OR", "REPLACE")
    kind = _kind(parser)
    if (grammar := GRAMMARS.get(kind)) and verb in grammar.forms:
        return grammar.read(Reader(parser, grammar.forms[verb].format(kind), verb, kind, replace))
    if grammar and kind != "TABLE":
        others = " and ".join(f"{each} {kind}" for each in grammar.forms)
        instead = grammar.instead.get(verb, f"{verb} {kind} is not supported. There is only {others}.")
        raise QueryError(instead.format(kind))
    parser._retreat(start)
    return None


def parse_show(parser: Parser) -> exp.Show:
    """What follows SHOW. Its name is the words, which are judged when it is run."""
    subject: exp.Table | None
    if parser._match_text_seq("CREATE"):
        kind = _kind(parser)
        reader = Reader(parser, f"SHOW CREATE {kind or 'TABLE'} name", "SHOW")
        name, subject = f"CREATE {reader.expect(kind)}", reader.table()
    else:
        reader, words = Reader(parser, "SHOW what FROM name", "SHOW"), []
        while parser._curr and not (reader.sees("FROM") or reader.sees("IN")):
            words.append(reader.token().text.upper())
        name, subject = " ".join(words), reader.table() if reader.takes("FROM", "IN") else None
    reader.end()
    return exp.Show(this=name.replace("MATERIALIZED VIEW", "VIEW"), from_=subject)


def _kind(parser: Parser) -> str:
    return next((kind for kind in GRAMMARS if parser._match_text_seq(*kind.split())), "")
