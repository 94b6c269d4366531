//! The slot matrix as a picture. Each scenario is a column of cells, and the columns wrap like text.
//! Runs of like cells are one rectangle, so the picture stays small however many slots there are.

use std::fmt::Write as _;

use crate::format::{Action, Disposition};
use crate::report::SlotView;

/// Unfinished slots that get a mark large enough to find. The rest are still drawn as cells.
const MARKS_MAX: usize = 1000;
const ARMS_MAX: usize = 16;
const COLUMNS_MIN: usize = 40;
/// Width over height.
const ASPECT: usize = 5;

#[derive(Clone, Copy, PartialEq)]
enum Shade {
    Imported,
    Done,
    Waiting,
    Safe,
    Unproved,
}

/// Each shade's CSS class and its name in the legend, in the order of [`Shade`].
const SHADES: [(&str, &str); 5] = [
    ("imported", "done in an earlier run"),
    ("done", "done"),
    ("waiting", "yet to run"),
    ("safe", "unfinished, safe to recover"),
    ("unproved", "unfinished, needs a decision"),
];

fn shade(slot: &SlotView) -> Shade {
    match (slot.disposition, slot.state) {
        (Some(Disposition::NoRecord), _) => Shade::Unproved,
        (Some(disposition), _) if disposition.needs_owner() => Shade::Unproved,
        (Some(_), _) => Shade::Safe,
        (None, Some(Action::Imported)) => Shade::Imported,
        (None, Some(Action::Completed)) => Shade::Done,
        (None, _) => Shade::Waiting,
    }
}

pub struct Layer {
    pub class: &'static str,
    pub name: &'static str,
    pub slots: usize,
    pub outline: String,
}

pub struct Mark {
    pub class: &'static str,
    pub x: usize,
    pub y: usize,
    pub title: String,
}

pub struct Matrix {
    pub width: usize,
    pub height: usize,
    /// The size of a mark, in cells.
    pub scale: f64,
    /// Cells are large enough to be told apart by lines.
    pub ruled: bool,
    pub layers: Vec<Layer>,
    pub marks: Vec<Mark>,
}

impl Matrix {
    pub fn of(slots: &[SlotView]) -> Self {
        let mut sizes = slots.chunk_by(|a, b| a.key.scenario() == b.key.scenario()).map(<[_]>::len);
        // Groups that are long or uneven, such as Inspect AI's tasks, do not make columns.
        let arms = sizes.next().filter(|first| *first <= ARMS_MAX && sizes.all(|it| it == *first));
        let arms = arms.unwrap_or(1);
        let scenarios = slots.len().div_ceil(arms);
        let width = (scenarios * (arms + 1) * ASPECT).isqrt().next_multiple_of(10).max(COLUMNS_MIN);
        let mut layers =
            SHADES.map(|(class, name)| Layer { class, name, slots: 0, outline: String::new() });
        for (band, cells) in slots.chunks(width * arms).enumerate() {
            for arm in 0..arms {
                let row: Vec<_> = cells.iter().skip(arm).step_by(arms).map(shade).collect();
                let (mut x, y) = (0, band * (arms + 1) + arm);
                for run in row.chunk_by(|a, b| a == b) {
                    let (layer, length) = (&mut layers[run[0] as usize], run.len());
                    let _ = write!(layer.outline, "M{x} {y}h{length}v1h-{length}z");
                    layer.slots += length;
                    x += length;
                }
            }
        }
        let marks = slots.iter().enumerate().filter_map(|(position, slot)| {
            let title = format!("{}: {}", slot.key, slot.disposition?);
            let (scenario, arm) = (position / arms, position % arms);
            let (x, y) = (scenario % width, scenario / width * (arms + 1) + arm);
            Some(Mark { class: SHADES[shade(slot) as usize].0, x, y, title })
        });
        Self {
            width,
            height: (scenarios.div_ceil(width) * (arms + 1)).saturating_sub(1),
            scale: (width as f64 / 70.0).max(0.8),
            ruled: width <= 200,
            layers: layers.into_iter().filter(|layer| layer.slots > 0).collect(),
            marks: marks.take(MARKS_MAX).collect(),
        }
    }
}
