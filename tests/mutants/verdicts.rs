//! What became of each mutant, kept in a file as the run goes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::mutant::Mutant;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// A test failed.
    Caught,
    /// A test ran into its limit, or aborted.
    Stopped,
    /// It does not compile.
    Unviable,
    Survived,
}

const ALL: [Verdict; 4] = [Verdict::Caught, Verdict::Stopped, Verdict::Unviable, Verdict::Survived];

pub struct Verdicts {
    /// A line holds a verdict, the mutant and the evidence, between tabs. A mutant's last line counts.
    file: File,
    by_name: BTreeMap<String, Verdict>,
}

impl Verdicts {
    pub fn open(path: &Path, resume: bool) -> Result<Self> {
        if !resume {
            File::create(path)?;
        }
        let earlier = fs::read_to_string(path).with_context(|| format!("no run to resume in {}", path.display()))?;
        let read = |line: &str| {
            let mut fields = line.split('\t');
            let (word, name) = (fields.next()?, fields.next()?);
            Some((name.to_owned(), ALL.into_iter().find(|verdict| format!("{verdict:?}") == word)?))
        };
        let by_name = earlier.lines().filter_map(read).collect();
        Ok(Self { file: File::options().append(true).open(path)?, by_name })
    }

    pub fn is_settled(&self, mutant: &Mutant) -> bool {
        self.by_name.get(&mutant.name).is_some_and(|verdict| *verdict != Verdict::Survived)
    }

    pub fn record(&mut self, mutant: &Mutant, verdict: Verdict, evidence: &str) -> Result<()> {
        eprintln!("{:8} {}", format!("{verdict:?}"), mutant.name);
        self.by_name.insert(mutant.name.clone(), verdict);
        let line = format!("{verdict:?}\t{}\t{}\n", mutant.name, evidence.replace('\n', " "));
        Ok(self.file.write_all(line.as_bytes())?)
    }

    /// Prints the counts for each file and the survivors, and fails if there are any.
    pub fn conclude(&self, mutants: &[&Mutant]) -> Result<()> {
        let mut rows = BTreeMap::<&str, [usize; ALL.len()]>::new();
        for mutant in mutants {
            let verdict = self.by_name.get(&mutant.name).with_context(|| format!("{} was not run", mutant.name))?;
            for row in [&mutant.file, "in all"] {
                rows.entry(row).or_default()[*verdict as usize] += 1;
            }
        }
        println!("{}", ALL.map(|verdict| format!("{:>9}", format!("{verdict:?}"))).concat());
        for (row, counts) in rows.remove_entry("in all").into_iter().chain(rows) {
            println!("{}  {row}", counts.map(|count| format!("{count:9}")).concat());
        }
        let survivors: Vec<_> = mutants.iter().filter(|mutant| !self.is_settled(mutant)).map(|it| &*it.name).collect();
        ensure!(survivors.is_empty(), "every test passes with these mutants:\n{}", survivors.join("\n"));
        Ok(())
    }
}
