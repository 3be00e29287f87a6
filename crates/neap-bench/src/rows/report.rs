//! Tables of medians, as Markdown.

use std::fmt::{self, Display};

/// A figure that a row measures. The first of a row's columns is the one that is compared.
#[derive(Clone, Copy)]
pub(super) struct Column {
    pub(super) title: &'static str,
    pub(super) decimals: usize,
}

pub(super) const SERVER_CPU: Column = Column { title: "Server CPU, µs", decimals: 3 };

pub(super) const LATENCY: [Column; 2] =
    [Column { title: "p99 latency, µs", decimals: 0 }, Column { title: "Median, µs", decimals: 0 }];

pub(super) struct Table {
    pub(super) title: String,
    pub(super) columns: Vec<Column>,
    /// Each subject's name, and for each column its samples in the order of the repeats.
    pub(super) lines: Vec<(String, Vec<Vec<f64>>)>,
}

impl Table {
    pub(super) fn new<const N: usize>(
        title: String,
        subjects: &[impl Display],
        columns: [Column; N],
        samples: &[Vec<[f64; N]>],
    ) -> Self {
        let by_column =
            |own: &[[f64; N]]| (0..N).map(|n| own.iter().map(|it| it[n]).collect()).collect();
        let lines =
            subjects.iter().zip(samples).map(|(name, own)| (name.to_string(), by_column(own)));
        Self { title, columns: columns.into(), lines: lines.collect() }
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, base) = &self.lines[0];
        let mut header = vec!["Server".to_owned()];
        header.extend(self.columns.iter().map(|column| column.title.to_owned()));
        header.insert(2, format!("{first} / this"));
        let line = |(name, own): &(String, Vec<Vec<f64>>)| {
            let figures = own.iter().zip(&self.columns);
            let mut line = vec![name.clone()];
            line.extend(figures.map(|(values, it)| spread(values.iter().copied(), it.decimals)));
            // A ratio is taken within a repeat, so that a slow spell of the machine cancels out.
            let ratios = base[0].iter().zip(&own[0]).map(|(base, own)| base / own);
            line.insert(2, if name == first { String::new() } else { spread(ratios, 2) });
            line
        };
        write!(f, "{}\n\n{}", self.title, markdown(header, self.lines.iter().map(line).collect()))
    }
}

pub(super) fn markdown(header: Vec<String>, body: Vec<Vec<String>>) -> String {
    let rule = vec!["---".to_owned(); header.len()];
    let lines = [vec![header, rule], body].concat();
    let width = |index: usize| lines.iter().map(|line| line[index].chars().count()).max();
    let render = |line: &Vec<String>| {
        let cells = line.iter().enumerate();
        let cells = cells.map(|(index, cell)| format!("| {cell:0$} ", width(index).unwrap_or(0)));
        cells.collect::<String>() + "|"
    };
    lines.iter().map(render).collect::<Vec<_>>().join("\n")
}

/// The median, the lowest and the highest.
pub(super) fn summary(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    let last = values.len() - 1;
    [values[last / 2].midpoint(values[last.div_ceil(2)]), values[0], values[last]]
}

pub(super) fn spread(values: impl Iterator<Item = f64>, decimals: usize) -> String {
    let [median, lowest, highest] = summary(values);
    format!("{median:.decimals$} ({lowest:.decimals$} to {highest:.decimals$})")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_count_is_between_the_middle_two() {
        assert_eq!(spread([9.0, 2.0, 1.0, 3.0].into_iter(), 1), "2.5 (1.0 to 9.0)");
    }

    #[test]
    fn ratios_are_taken_within_each_repeat() {
        let samples = [vec![[3.0], [4.0], [8.0]], vec![[1.0], [4.0], [2.0]]];
        let columns = [Column { title: "µs", decimals: 0 }];
        assert_eq!(
            Table::new("Echo".into(), &["neap", "floor"], columns, &samples).to_string(),
            "Echo\n\n\
             | Server | µs         | neap / this         |\n\
             | ---    | ---        | ---                 |\n\
             | neap   | 4 (3 to 8) |                     |\n\
             | floor  | 2 (1 to 4) | 3.00 (1.00 to 4.00) |"
        );
    }
}
