//! Writing many mutants into one file, for the environment to choose from.
//!
//! A function begins with a copy of its statements for each of its mutants. The chosen one returns in its stead.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::mutant::Mutant;

/// Holds the number of the mutant to run.
pub const CHOICE: &str = "BAREIB_MUTANT";
/// While there is no choice, each mutant that a test reaches writes this and its number to standard error.
pub const REACHED: &str = "reached mutant ";

pub struct Woven {
    pub text: String,
    /// Where in the text each mutant's copy is.
    pub copies: Vec<(usize, Range<usize>)>,
}

/// Weaves numbered mutants, each of which has a body, into `source`.
pub fn weave(source: &str, mutants: &[(usize, &Mutant)]) -> Woven {
    let mut functions = BTreeMap::<_, Vec<_>>::new();
    for (number, mutant) in mutants {
        let Range { start, end } = mutant.body.clone().expect("only a mutant with a body is woven");
        let copy = [&source[start..mutant.span.start], &mutant.replacement, &source[mutant.span.end..end]].join(" ");
        functions.entry(start).or_default().push((*number, copy));
    }
    let (mut text, mut copies, mut copied) = (String::new(), Vec::new(), 0);
    for (index, (start, mutants)) in functions.iter().enumerate() {
        text += &source[copied..*start];
        copied = *start;
        let numbers: Vec<_> = mutants.iter().map(|(number, _)| number).collect();
        text += &format!("match chosen_mutant({index}, &{numbers:?}) {{\n");
        for (number, copy) in mutants {
            let start = text.len();
            text += &format!("Some({number}) => return {{ {copy} }},\n");
            copies.push((*number, start..text.len()));
        }
        text += "_ => {}\n}\n";
    }
    Woven { text: text + &source[copied..] + &chooser(functions.len()), copies }
}

fn chooser(functions: usize) -> String {
    format!(
        r#"
fn chosen_mutant(function: usize, mutants: &[usize]) -> Option<usize> {{
    extern crate std;
    use std::{{io::Write, sync::OnceLock}};
    static CHOICES: [OnceLock<Option<usize>>; {functions}] = [const {{ OnceLock::new() }}; {functions}];
    *CHOICES[function].get_or_init(|| {{
        let choice = std::env::var("{CHOICE}").ok().map(|number| number.parse().unwrap());
        for number in mutants.iter().filter(|_| choice.is_none()) {{
            std::io::stderr().write_all(std::format!("{REACHED}{{number}}\n").as_bytes()).unwrap();
        }}
        choice
    }})
}}
"#
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_copy_has_one_change_and_the_original_comes_last() {
        let source = "fn f(a: u8) -> u8 { a + 1 }";
        let [whole, operator] = [(20..25, "0"), (22..23, "-")].map(|(span, replacement)| Mutant {
            name: String::new(),
            file: String::new(),
            span,
            replacement: replacement.into(),
            body: Some(20..25),
        });
        let Woven { text, copies } = weave(source, &[(4, &whole), (7, &operator)]);
        let copies: Vec<_> = copies.into_iter().map(|(number, at)| (number, text[at].replace(' ', ""))).collect();
        assert_eq!(copies, [(4, "Some(4)=>return{0},\n".into()), (7, "Some(7)=>return{a-1},\n".into())]);
        assert!(text.starts_with("fn f(a: u8) -> u8 { match ") && text.contains("_ => {}\n}\na + 1 }"), "{text}");
    }
}
