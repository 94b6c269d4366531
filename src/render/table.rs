//! Rows and columns, laid out as lines of text.

use std::fmt::Display;

use comfy_table::{CellAlignment, presets};

use super::text::plain;

/// Each row has a cell for every one of the `N` headings.
pub struct Table<const N: usize> {
    headings: [&'static str; N],
    pub(super) rows: Vec<[String; N]>,
    total: Option<[String; N]>,
}

impl<const N: usize> Table<N> {
    /// A heading that starts with `>` marks a column of figures, which is aligned to the right.
    pub fn new(headings: [&'static str; N]) -> Self {
        Self { headings, rows: Vec::new(), total: None }
    }

    pub fn row(&mut self, cells: [&dyn Display; N]) {
        self.rows.push(cells.map(|cell| plain(&cell.to_string())));
    }

    /// A last row, which is shown even if others are left out.
    pub fn total(&mut self, cells: [&dyn Display; N]) {
        self.total = Some(cells.map(|cell| cell.to_string()));
    }

    /// One line each for the headings, the rows and the total.
    pub(super) fn lines(self) -> Vec<String> {
        let mut grid = comfy_table::Table::new();
        grid.load_style(presets::NOTHING)
            .set_header(self.headings.map(|text| text.trim_start_matches('>').to_uppercase()))
            .add_rows(self.rows.into_iter().chain(self.total));
        for (column, heading) in grid.column_iter_mut().zip(self.headings) {
            column.set_padding((2, 0));
            if heading.starts_with('>') {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        grid.lines().map(|line| line.trim_end().to_owned()).collect()
    }
}
