//! The mutants, as cargo-mutants lists them.

use std::ops::Range;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::tree::{Tree, output};

pub struct Mutant {
    pub name: String,
    pub file: String,
    /// The bytes of the file that it replaces.
    pub span: Range<usize>,
    pub replacement: String,
    /// The statements of its function, if that can choose between mutants at run time.
    pub body: Option<Range<usize>>,
}

pub fn list(tree: &Tree) -> Result<Vec<Mutant>> {
    let listed: Vec<Value> = serde_json::from_str(&output(tree.cargo_mutants().args(["--list", "--json"]))?)?;
    let read = |entry: &Value| {
        let text = |key| entry[key].as_str().map(str::to_owned);
        let source = tree.source(&text("file")?).ok()?;
        Some(Mutant {
            name: text("name")?,
            file: text("file")?,
            span: bytes(source, &entry["span"])?,
            replacement: text("replacement")?,
            body: body(source, entry, &listed),
        })
    };
    listed.iter().map(|entry| read(entry).with_context(|| format!("cannot read the mutant {entry}"))).collect()
}

/// The mutant that replaces a whole function tells where its statements are.
fn body(source: &str, entry: &Value, listed: &[Value]) -> Option<Range<usize>> {
    let function = &entry["function"];
    let is_sibling = |other: &&Value| other["file"] == entry["file"] && other["function"] == *function;
    let body = bytes(source, &listed.iter().filter(is_sibling).find(|other| other["genre"] == "FnValue")?["span"])?;
    let heading = &source[bytes(source, &function["span"])?.start..body.start];
    // A constant cannot depend on the run, and two copies of a closure differ in type.
    (!heading.contains("const fn") && !function["return_type"].as_str()?.contains("impl")).then_some(body)
}

/// Lines and columns count characters, from 1.
fn bytes(source: &str, span: &Value) -> Option<Range<usize>> {
    let offset = |place: &Value| {
        let index = |key| usize::try_from(place[key].as_u64()?).ok()?.checked_sub(1);
        let line: usize = source.split_inclusive('\n').take(index("line")?).map(str::len).sum();
        Some(line + source[line..].chars().take(index("column")?).map(char::len_utf8).sum::<usize>())
    };
    Some(offset(&span["start"])?..offset(&span["end"])?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn columns_count_characters() {
        let span = serde_json::json!({ "start": { "line": 2, "column": 5 }, "end": { "line": 2, "column": 7 } });
        let source = "// 4 µs\n'µ' == c";
        assert_eq!(&source[super::bytes(source, &span).unwrap()], "==");
    }
}
