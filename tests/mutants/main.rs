//! Fails if the tests pass with any mutant that cargo-mutants makes. See `docs/mutants.md`.

mod mutant;
mod separate;
mod suite;
mod together;
mod tree;
mod verdicts;
mod weave;

use anyhow::{Result, bail, ensure};
use tree::Tree;
use verdicts::Verdicts;

const USAGE: &str = "usage: cargo run -p bareib-mutants -- [--resume] [--separately] [TEXT]
  TEXT          runs only the mutants whose names hold it
  --resume      keeps the last run's verdicts, but for its survivors
  --separately  builds once for each mutant";

fn main() -> Result<()> {
    let (mut resume, mut separately, mut filter) = (false, false, None);
    for argument in std::env::args().skip(1) {
        match argument.as_str() {
            "--resume" => resume = true,
            "--separately" => separately = true,
            "--help" | "-h" => {
                println!("{USAGE}");
                return Ok(());
            }
            _ if filter.is_none() && !argument.starts_with("--") => filter = Some(argument),
            _ => bail!("unexpected argument {argument:?}\n{USAGE}"),
        }
    }
    let (tree, filter) = (Tree::open()?, filter.unwrap_or_default());
    let all = mutant::list(&tree)?;
    let mutants: Vec<_> = all.iter().filter(|mutant| mutant.name.contains(&filter)).collect();
    ensure!(!mutants.is_empty(), "no mutant's name holds {filter:?}");

    let mut verdicts = Verdicts::open(&tree.beside("verdicts.txt"), resume)?;
    let (woven, others): (Vec<_>, Vec<_>) = mutants
        .iter()
        .copied()
        .filter(|mutant| !verdicts.is_settled(mutant))
        .partition(|mutant| mutant.body.is_some() && !separately);
    together::run(&tree, &woven, &mut verdicts)?;
    separate::run(&tree, &all, &others, &mut verdicts)?;
    verdicts.conclude(&mutants)
}
