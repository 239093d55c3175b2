//! Prints each figure as it is measured, and at the end their medians as Markdown tables.

use std::{cell::RefCell, fmt};

/// The measures that the chart shows. The text before a colon is the heading of a table.
pub const PEAK_AT_START: &str = "Memory: Peak at a start";
pub const PEAK_AFTER_LOADS: &str = "Memory: Peak after all loads";
pub const CPU_TO_SETTLE: &str = "Start: CPU from start to settled";
pub const API_SERVER_CPU_TO_SETTLE: &str = "Start: The API server's CPU for that start";
pub const STEADY_CPU: &str = "Steady load: CPU";

#[derive(Default)]
pub struct Report(RefCell<Vec<Sample>>);

struct Sample {
    program: String,
    measure: String,
    unit: &'static str,
    value: f64,
}

pub struct Figure {
    pub value: f64,
    unit: &'static str,
}

impl Report {
    pub fn record(&self, program: &str, measure: &str, unit: &'static str, value: f64) {
        println!("{program}: {measure}: {}", Figure { value, unit });
        let (program, measure) = (program.into(), measure.into());
        self.0.borrow_mut().push(Sample { program, measure, unit, value });
    }

    pub fn median(&self, program: &str, measure: &str) -> Option<Figure> {
        let all = self.0.borrow();
        let mut samples =
            Vec::from_iter(all.iter().filter(|it| it.program == program && it.measure == measure));
        samples.sort_by(|a, b| a.value.total_cmp(&b.value));
        let (upper, lower) = (samples.get(samples.len() / 2)?, samples[(samples.len() - 1) / 2]);
        Some(Figure { value: f64::midpoint(upper.value, lower.value), unit: upper.unit })
    }
}

impl Sample {
    fn table(&self) -> &str {
        self.measure.split_once(": ").map_or("", |(table, _)| table)
    }
}

/// Each text once, in the order of its first appearance.
fn distinct<'a>(texts: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    texts.fold(Vec::new(), |mut seen, text| {
        seen.extend((!seen.contains(&text)).then_some(text));
        seen
    })
}

/// About three digits, and the unit.
impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = match self.value {
            value if value.fract() == 0.0 || value >= 100.0 => 0,
            10.0.. => 1,
            0.1.. => 2,
            _ => 3,
        };
        f.write_str(format!("{:.decimals$} {}", self.value, self.unit).trim_end())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = self.0.borrow();
        for table in distinct(all.iter().map(Sample::table)) {
            let samples = || all.iter().filter(|sample| sample.table() == table);
            let programs = distinct(samples().map(|sample| &*sample.program));
            writeln!(f, "\n| {table} | {} |", programs.join(" | "))?;
            writeln!(f, "| --- |{}", " --- |".repeat(programs.len()))?;
            for measure in distinct(samples().map(|sample| &*sample.measure)) {
                write!(f, "| {} |", measure.split_once(": ").map_or(measure, |(_, row)| row))?;
                for program in &programs {
                    match self.median(program, measure) {
                        Some(figure) => write!(f, " {figure} |")?,
                        None => write!(f, " |")?,
                    }
                }
                writeln!(f)?;
            }
        }
        Ok(())
    }
}
