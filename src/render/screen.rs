//! Fits a page's blocks on one screen.
//!
//! Fixed text is always shown, and so is the first entry of each list. The lists then take turns to
//! add one entry while there is room, so that a long list cannot push out those after it.

pub const WIDTH: usize = 100;
pub const HEIGHT: usize = 45;

pub enum Block {
    Fixed(String),
    /// `total` also counts the entries that were never written, because they could not fit.
    List {
        entries: Vec<String>,
        total: usize,
    },
}

/// The lines that the text takes on a screen.
fn height(text: &str) -> usize {
    text.lines().map(|line| textwrap::core::display_width(line).div_ceil(WIDTH).max(1)).sum()
}

impl Block {
    /// Its text with only the first `shown` entries, and a line that counts the rest.
    pub fn text(&self, shown: usize) -> String {
        match self {
            Self::Fixed(text) => text.clone(),
            Self::List { entries, total } if shown >= *total => entries.concat(),
            Self::List { entries, total } => {
                format!("{}  ... and {} more\n", entries[..shown].concat(), total - shown)
            }
        }
    }

    fn entries(&self) -> usize {
        if let Self::List { entries, .. } = self { entries.len() } else { 0 }
    }

    pub fn is_cut(&self, shown: usize) -> bool {
        matches!(self, Self::List { total, .. } if shown < *total)
    }
}

/// How many entries of each block to show.
pub fn fit(blocks: &[Block], lines_max: usize) -> Vec<usize> {
    let mut shown: Vec<_> = blocks.iter().map(|block| block.entries().min(1)).collect();
    let mut lines: usize =
        blocks.iter().zip(&shown).map(|(block, shown)| height(&block.text(*shown))).sum();
    for _turn in 0..lines_max {
        for (block, shown) in
            blocks.iter().zip(&mut shown).filter(|(block, shown)| **shown < block.entries())
        {
            let with_one_more =
                lines - height(&block.text(*shown)) + height(&block.text(*shown + 1));
            if with_one_more <= lines_max.max(lines) {
                (lines, *shown) = (with_one_more, *shown + 1);
            }
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(total: usize) -> Block {
        Block::List { entries: vec!["entry\n".into(); total.min(HEIGHT)], total }
    }

    #[test]
    fn a_short_list_stays_whole_and_long_ones_share_the_rest() {
        let blocks = [Block::Fixed("answer\n".into()), list(1000), list(3), list(20)];
        assert_eq!(fit(&blocks, 16), [0, 5, 3, 5]);
        assert!(blocks[1].text(5).ends_with("entry\n  ... and 995 more\n"));
    }

    #[test]
    fn with_no_room_each_list_still_has_an_entry() {
        assert_eq!(fit(&[list(9), list(2), list(0)], 1), [1, 2, 0]);
    }
}
