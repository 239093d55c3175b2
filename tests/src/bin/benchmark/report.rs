//! Prints each figure as it comes, and their medians as a Markdown table.

use std::{cell::RefCell, fmt};

use crate::contender::Contender;

pub struct Report {
    columns: Vec<String>,
    rows: RefCell<Vec<Row>>,
}

struct Row {
    measure: String,
    unit: &'static str,
    /// For each column, sorted.
    samples: Vec<Vec<f64>>,
}

impl Report {
    pub fn new(contenders: &[Contender]) -> Self {
        let columns = contenders.iter().map(|contender| contender.name.clone()).collect();
        Self { columns, rows: RefCell::default() }
    }

    pub fn record(&self, column: usize, measure: &str, unit: &'static str, value: f64) {
        println!("{}: {measure}: {} {unit}", self.columns[column], rounded(value));
        let mut rows = self.rows.borrow_mut();
        let at = rows.iter().position(|row| row.measure == measure).unwrap_or_else(|| {
            let samples = vec![Vec::new(); self.columns.len()];
            rows.push(Row { measure: measure.into(), unit, samples });
            rows.len() - 1
        });
        rows[at].samples[column].push(value);
        rows[at].samples[column].sort_by(f64::total_cmp);
    }
}

fn median(sorted: &[f64]) -> Option<f64> {
    Some(f64::midpoint(*sorted.get(sorted.len() / 2)?, sorted[(sorted.len() - 1) / 2]))
}

/// About three digits.
fn rounded(value: f64) -> String {
    match value {
        _ if value.fract() == 0.0 || value >= 100.0 => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        0.1.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Measure | {} |", self.columns.join(" | "))?;
        writeln!(f, "| --- |{}", " --- |".repeat(self.columns.len()))?;
        for Row { measure, unit, samples } in &*self.rows.borrow() {
            write!(f, "| {measure} |")?;
            let ours = median(&samples[0]).filter(|ours| *ours > 0.0);
            for (column, samples) in samples.iter().enumerate() {
                if let Some(value) = median(samples) {
                    write!(f, " {}", format!("{} {unit}", rounded(value)).trim_end())?;
                    if let Some(ours) = ours.filter(|_| column > 0) {
                        write!(f, " (×{:.1})", value / ours)?;
                    }
                }
                write!(f, " |")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
