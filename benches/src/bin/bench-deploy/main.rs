//! Compares ways to restart a Spring Boot service by the requests that they lose. See docs/performance.md.

mod answers;
mod chart;
mod contender;
mod instance;
mod report;
mod rollout;
mod scale;
mod spring;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::contender::Contender;
use crate::scale::Scale;

const ANSWERS: &str = "answers";

struct Options {
    scale: Scale,
    /// Measures nothing, and reports the data that earlier runs have left.
    from_saved: bool,
    contenders: Vec<Contender>,
    with_answers: bool,
}

fn main() -> ExitCode {
    let options = match Options::parse(std::env::args().skip(1)) {
        Ok(options) => options,
        Err(problem) => {
            eprintln!("bench-deploy: {problem}\n\n{}", usage());
            return ExitCode::from(2);
        }
    };
    let Options { scale, .. } = options;
    let rollout_of = |contender: &Contender| {
        options.obtain(&contender.name(), |directory| rollout::run(*contender, scale, directory))
    };
    let rollouts: Vec<_> = options.contenders.iter().map(rollout_of).collect();
    if !rollouts.is_empty() {
        report::print_rollouts(&rollouts, scale);
        let chart = options.directory().join("failures.svg");
        std::fs::write(&chart, chart::draw(&rollouts, scale)).unwrap();
        println!("\nThe chart is {}, beside the raw data and the logs.", chart.display());
    }
    let targets_hold = report::check_targets(&rollouts, scale);
    if options.with_answers {
        report::print_answers(&options.obtain(ANSWERS, |_| answers::record()));
    }
    if targets_hold { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn usage() -> String {
    format!(
        "usage: bench-deploy [--scale 1|2|5|10] [--saved] [PART...]\n\
         \x20 --scale  divides every cache and wait; 1 keeps every default (default: 10)\n\
         \x20 --saved  reports the data of earlier runs instead of measuring\n\
         \x20 PART     {} or {ANSWERS} (default: all)",
        Contender::ALL.map(Contender::name).join(", ")
    )
}

impl Options {
    fn parse(mut arguments: impl Iterator<Item = String>) -> Result<Self, String> {
        let mut options = Self { scale: Scale::SHORTEST, from_saved: false, contenders: vec![], with_answers: false };
        while let Some(argument) = arguments.next() {
            match argument.as_str() {
                "--scale" => {
                    let scale = arguments.next().as_deref().and_then(Scale::parse);
                    options.scale = scale.ok_or("--scale takes 1, 2, 5 or 10")?;
                }
                "--saved" => options.from_saved = true,
                ANSWERS => options.with_answers = true,
                name => {
                    let contender = Contender::ALL.into_iter().find(|contender| contender.name() == name);
                    options.contenders.push(contender.ok_or(format!("unknown argument {name:?}"))?);
                }
            }
        }
        if options.contenders.is_empty() && !options.with_answers {
            (options.contenders, options.with_answers) = (Contender::ALL.into(), true);
        }
        Ok(options)
    }

    fn directory(&self) -> PathBuf {
        harness::in_repository(&format!("target/bench-deploy/scale-{}", self.scale.factor()))
    }

    /// A part's data, always read from its file, so that the report shows nothing that was not kept.
    fn obtain<T: Serialize + DeserializeOwned>(&self, part: &str, measure: impl FnOnce(&Path) -> T) -> T {
        let directory = self.directory().join(part);
        let file = directory.join("data.json");
        if !self.from_saved {
            _ = std::fs::remove_dir_all(&directory);
            std::fs::create_dir_all(&directory).unwrap();
            eprint!("{part}: ");
            let began = Instant::now();
            std::fs::write(&file, serde_json::to_vec(&measure(&directory)).unwrap()).unwrap();
            eprintln!("measured in {} s", began.elapsed().as_secs());
        }
        let Ok(data) = std::fs::read(&file) else {
            eprintln!("bench-deploy: {} is missing; run {part} without --saved first", file.display());
            std::process::exit(2);
        };
        serde_json::from_slice(&data).unwrap()
    }
}
