//! Draws the headline figures as pairs of bars in an SVG file.

use std::{fmt::Write, fs, path::Path};

use anyhow::{Context, Result};

use crate::{contender::Role, report::*};

const HEADLINES: [(&str, &str); 5] = [
    (PEAK_AT_START, "Peak memory at a start"),
    (PEAK_AFTER_LOADS, "Peak memory after all loads"),
    (CPU_TO_SETTLE, "CPU from start to settled"),
    (API_SERVER_CPU_TO_SETTLE, "The API server's CPU for that start"),
    (STEADY_CPU, "CPU under steady load"),
];
const BARS: [(Role, &str); 2] = [(Role::Volcano, "#9aa4ae"), (Role::DropIn, "#0b6bcb")];
const WIDTH: usize = 700;
const PAIR_HEIGHT: usize = 76;
const BAR_START: f64 = 84.0;
const LONGEST_BAR: f64 = 480.0;

pub fn save(report: &Report, file: &Path) -> Result<()> {
    let drawing = draw(report).context("cannot draw the chart")?;
    fs::write(file, drawing).with_context(|| format!("cannot write {}", file.display()))
}

/// The pairs have different units, so each is scaled to its own longer bar.
fn draw(report: &Report) -> Result<String> {
    let (mut svg, height) = (String::new(), HEADLINES.len() * PAIR_HEIGHT + 16);
    writeln!(
        svg,
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="13" fill="#1f2328">"##
    )?;
    writeln!(
        svg,
        "<title>Volcano's controller manager and its drop-in. Shorter is better.</title>"
    )?;
    // A page with a dark theme would otherwise hide the text.
    writeln!(svg, r##"<rect width="100%" height="100%" fill="#ffffff"/>"##)?;
    for (position, (measure, title)) in HEADLINES.into_iter().enumerate() {
        let figure = |role: Role| {
            let figure = report.median(role.title(), measure);
            figure.with_context(|| format!("{measure:?} was not measured for {}", role.title()))
        };
        let figures = [figure(BARS[0].0)?, figure(BARS[1].0)?];
        let longest = figures[0].value.max(figures[1].value).max(f64::MIN_POSITIVE);
        let top = position * PAIR_HEIGHT + 26;
        writeln!(svg, r#"<text x="16" y="{top}" font-weight="bold">{title}</text>"#)?;
        for (row, ((role, colour), figure)) in BARS.into_iter().zip(figures).enumerate() {
            let (y, length) = (top + 8 + row * 21, figure.value / longest * LONGEST_BAR);
            let (baseline, label_start) = (y + 13, BAR_START + length + 6.0);
            writeln!(svg, r#"<text x="16" y="{baseline}">{}</text>"#, role.title())?;
            writeln!(
                svg,
                r#"<rect x="{BAR_START}" y="{y}" width="{length:.1}" height="17" fill="{colour}"/>"#
            )?;
            writeln!(svg, r#"<text x="{label_start:.1}" y="{baseline}">{figure}</text>"#)?;
        }
    }
    Ok(svg + "</svg>\n")
}
