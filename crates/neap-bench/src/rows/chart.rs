//! Draws the tables that compare neap with peers, each as a panel of bars.

use super::report::{Table, summary};
use crate::svg::{self, NEUTRAL_COLOR, text};

const OWN_COLOR: &str = "#3987e5";
const PANEL_WIDTH: f64 = 450.0;
const PANEL_HEIGHT: f64 = 159.0;
const LEFT: f64 = 110.0;
const LONGEST: f64 = 270.0;
const LINE: f64 = 21.0;

pub(super) fn draw(tables: &[Table]) -> String {
    let shown: Vec<_> = tables.iter().filter(|table| table.lines[0].0 == "neap").collect();
    let mut parts = Vec::new();
    for (index, table) in shown.iter().enumerate() {
        let (x, y) = (PANEL_WIDTH * (index % 2) as f64, PANEL_HEIGHT * (index / 2) as f64);
        parts.push(format!("<g transform='translate({x} {y})'>{}</g>", panel(table).concat()));
    }
    let height = PANEL_HEIGHT * shown.len().div_ceil(2) as f64;
    svg::document(2.0 * PANEL_WIDTH, height, "neap and its peers; shorter is better", &parts)
}

fn panel(table: &Table) -> Vec<String> {
    let column = table.columns[0];
    let medians = table.lines.iter().map(|(_, figures)| summary(figures[0].iter().copied())[0]);
    let most = medians.clone().fold(f64::MIN_POSITIVE, f64::max);
    let mut parts = vec![
        text(12.0, 18.0, "font-size='13' font-weight='bold'", &table.title),
        text(12.0, 34.0, "", column.title),
    ];
    for (index, ((name, _), median)) in table.lines.iter().zip(medians).enumerate() {
        let (top, width) = (43.0 + LINE * index as f64, (LONGEST * median / most).max(1.0));
        let color = if index == 0 { OWN_COLOR } else { NEUTRAL_COLOR };
        parts.extend([
            text(LEFT - 8.0, top + 12.0, "text-anchor='end'", name),
            format!("<rect x='{LEFT}' y='{top}' width='{width:.1}' height='15' fill='{color}'/>"),
            text(LEFT + width + 6.0, top + 12.0, "", &format!("{median:.0$}", column.decimals)),
        ]);
    }
    parts
}
