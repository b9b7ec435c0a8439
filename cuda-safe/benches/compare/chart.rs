//! Draws bandwidth against size, as SVG.

use std::fmt::{self, Write};

use crate::race::{Outcome, Side, Work};
use crate::table;

const PANEL: [f64; 2] = [400.0, 280.0];
const MARGIN: f64 = 50.0;

/// Sizes run from 2 to these powers. Below the first, every line lies on the axis.
const POWERS: [u32; 2] = [10, 30];

/// By [`Side`]. They stay apart for the colour-blind, and the dashes show a line under another.
const PENS: [(&str, &str); 4] =
    [("#0072b2", "none"), ("#d55e00", "none"), ("#222222", "2 4"), ("#888888", "7 4")];

/// One panel for each title, with the outcomes in order of size.
pub(crate) fn draw(panels: &[(&str, &[Outcome])], card: &str) -> Result<String, fmt::Error> {
    let all = panels.iter().flat_map(|(_, outcomes)| Side::ALL.map(|side| points(outcomes, side)));
    let top = (all.flatten().map(|(_, speed)| speed).fold(1.0, f64::max) / 10.0).ceil() * 10.0;
    let width = panels.len() as f64 * (PANEL[0] + MARGIN) + MARGIN / 2.0;
    let height = PANEL[1] + 2.0 * MARGIN;
    let mut svg = String::new();
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">"#
    )?;
    writeln!(svg, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
    let card = card.replace('&', "&amp;").replace('<', "&lt;");
    for (index, (title, outcomes)) in panels.iter().enumerate() {
        let left = MARGIN + index as f64 * (PANEL[0] + MARGIN);
        writeln!(svg, r#"<g transform="translate({left} {MARGIN})">"#)?;
        writeln!(svg, r#"<text y="-18" font-size="14">{title}, in GB/s, on {card}</text>"#)?;
        panel(&mut svg, outcomes, top)?;
        writeln!(svg, "</g>")?;
    }
    writeln!(svg, "</svg>")?;
    Ok(svg)
}

/// The power of two, and gigabytes a second.
fn points(outcomes: &[Outcome], side: Side) -> Vec<(f64, f64)> {
    let point = |outcome: &Outcome| match (outcome.work, outcome.scores[side as usize]) {
        (Work::Bytes(bytes), Some(score)) if bytes >= 1 << POWERS[0] => {
            Some(((bytes as f64).log2(), bytes as f64 / score.seconds / 1e9))
        }
        _ => None,
    };
    outcomes.iter().filter_map(point).collect()
}

fn panel(svg: &mut String, outcomes: &[Outcome], top: f64) -> fmt::Result {
    let [first, last] = POWERS.map(f64::from);
    let x = |power: f64| (power - first) / (last - first) * PANEL[0];
    let y = |speed: f64| (1.0 - speed / top) * PANEL[1];
    for speed in (0..=top as u32).step_by(10 * (top as usize).div_ceil(100)) {
        let at = y(speed.into());
        writeln!(svg, r##"<path d="M0 {at:.1}H{}" stroke="#dddddd"/>"##, PANEL[0])?;
        writeln!(svg, r#"<text x="-6" y="{:.1}" text-anchor="end">{speed}</text>"#, at + 4.0)?;
    }
    for power in (POWERS[0]..=POWERS[1]).step_by(4) {
        let (at, below, label) = (x(power.into()), PANEL[1] + 20.0, table::size(1 << power));
        writeln!(svg, r#"<text x="{at}" y="{below}" text-anchor="middle">{label}</text>"#)?;
    }
    for (row, side) in Side::ALL.into_iter().enumerate() {
        let (colour, dashes) = PENS[row];
        let pen = format!(
            r#"fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}""#
        );
        let place = |(power, speed): (f64, f64)| format!("{:.1},{:.1} ", x(power), y(speed));
        let line: String = points(outcomes, side).into_iter().map(place).collect();
        writeln!(svg, r#"<polyline points="{}" {pen}/>"#, line.trim_end())?;
        let at = 14 + 17 * row;
        writeln!(
            svg,
            r#"<path d="M8 {at}h28" {pen}/><text x="42" y="{}">{}</text>"#,
            at + 4,
            side.name()
        )?;
    }
    Ok(())
}
