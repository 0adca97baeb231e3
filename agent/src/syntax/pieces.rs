//! Cuts a long HCL text between its top-level items, since the parser takes hundreds of bytes for each value.

use super::{Fault, Span};

/// Of brackets, commas, operators and the like. A policy with 100 checks has about 2,000.
const MOST_MARKS: usize = 20_000;

/// What the scan is inside of, where a line break ends nothing.
#[derive(Clone, Copy, PartialEq)]
enum Inside {
    Brackets,
    Quotes,
}

/// Spans that together are the text. Each can be parsed on its own, unless the text is not HCL.
pub fn pieces(text: &str) -> Result<Vec<Span>, Fault> {
    let mut pieces = Vec::new();
    let mut inside = Vec::new();
    let mut piece_start = 0;
    let mut item_start = 0;
    let mut marks_in_piece = 0;
    let mut marks_in_item = 0;
    let mut at = 0;
    while at < text.len() {
        let rest = &text.as_bytes()[at..];
        let step = if inside.last() == Some(&Inside::Quotes) {
            in_quotes(rest, &mut inside)
        } else {
            in_code(rest, &mut inside)
        };
        at += step.length;
        marks_in_item += step.marks;
        if marks_in_item > MOST_MARKS {
            return Err((item_start..item_start, too_many()));
        } else if rest[0] == b'\n' && inside.is_empty() {
            item_start = at;
            marks_in_piece += std::mem::take(&mut marks_in_item);
            if marks_in_piece > MOST_MARKS / 4 {
                pieces.push(piece_start..at);
                piece_start = at;
                marks_in_piece = 0;
            }
        }
    }
    pieces.push(piece_start..text.len());
    Ok(pieces)
}

/// For a template that stands alone, as a string of a JSON file does.
pub fn check_template(text: &str) -> Result<(), String> {
    if marks_in_template(text.as_bytes()) > MOST_MARKS { Err(too_many()) } else { Ok(()) }
}

fn too_many() -> String {
    "this block or value has too many parts, about 10,000 at most; split it".into()
}

struct Step {
    length: usize,
    marks: usize,
}

/// Any text from the first `${` or `%{` on may be an expression.
fn marks_in_template(text: &[u8]) -> usize {
    let start = text.windows(2).position(|pair| pair == b"${" || pair == b"%{").unwrap_or(text.len());
    text[start..].iter().filter(|byte| is_mark(**byte)).count()
}

fn is_mark(byte: u8) -> bool {
    byte.is_ascii_punctuation() && byte != b'_'
}

fn in_quotes(rest: &[u8], inside: &mut Vec<Inside>) -> Step {
    match rest {
        [b'\\', _, ..] => Step { length: 2, marks: 0 },
        [b'$', b'$', b'{', ..] | [b'%', b'%', b'{', ..] => Step { length: 3, marks: 0 },
        [b'$' | b'%', b'{', ..] => {
            inside.push(Inside::Brackets);
            Step { length: 2, marks: 1 }
        }
        [b'"', ..] => {
            inside.pop();
            Step { length: 1, marks: 0 }
        }
        _ => Step { length: 1, marks: 0 },
    }
}

fn in_code(rest: &[u8], inside: &mut Vec<Inside>) -> Step {
    let up_to =
        |end: &[u8]| rest.windows(end.len()).skip(1).position(|part| part == end).map_or(rest.len(), |at| at + 1);
    match rest {
        [b'#', ..] | [b'/', b'/', ..] => return Step { length: up_to(b"\n"), marks: 0 },
        [b'/', b'*', ..] => return Step { length: (up_to(b"*/") + 2).min(rest.len()), marks: 0 },
        [b'<', b'<', ..] => {
            let length = heredoc_length(rest);
            return Step { length, marks: 1 + marks_in_template(&rest[..length]) };
        }
        [b'"', ..] => inside.push(Inside::Quotes),
        [b'{' | b'[' | b'(', ..] => inside.push(Inside::Brackets),
        [b'}' | b']' | b')', ..] => drop(inside.pop()),
        _ => {}
    }
    // A block's bare labels are told apart by nothing but blanks.
    let starts_a_word =
        matches!(rest, [b' ' | b'\t', next, ..] if next.is_ascii_alphabetic() || !next.is_ascii() || *next == b'_');
    Step { length: 1, marks: usize::from(is_mark(rest[0]) || starts_a_word) }
}

/// Up to the end of the line with its closing word, without that line's break.
fn heredoc_length(rest: &[u8]) -> usize {
    let mut lines = rest.split(|byte| *byte == b'\n');
    let first = lines.next().unwrap_or_default();
    let word = first.strip_prefix(b"<<-").unwrap_or(&first[2..]).trim_ascii();
    let mut length = first.len();
    for line in lines {
        length += 1 + line.len();
        if line.trim_ascii() == word {
            break;
        }
    }
    length
}

#[test]
fn a_long_text_is_cut_only_between_its_items() {
    let item = "a \"}\" {\n  b = <<-E\n}\n  E\n  # }\n  /* }\n */\n  c = \"\\\"} ${\"}\"} $${\"\n}\n";
    let text = item.repeat(3000);
    let pieces = pieces(&text).unwrap();
    assert!(pieces.len() > 3);
    assert!(pieces.iter().all(|piece| piece.start % item.len() == 0), "{pieces:?}");
    assert_eq!(pieces.iter().map(Span::len).sum::<usize>(), text.len());
}
