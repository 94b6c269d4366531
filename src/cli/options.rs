//! What the options of several commands share.

use std::fmt::Display;

use anyhow::Result;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::base::Money;
use crate::format::is_placeholder;
use crate::render::{self, Page, View};

#[derive(Args, Clone, Copy)]
pub struct Output {
    /// Print one JSON document instead of text
    #[arg(long)]
    pub json: bool,
    /// Show everything, with exact amounts, instead of what fits on one screen
    #[arg(long)]
    pub full: bool,
}

impl Output {
    fn page(self, view: &impl View) -> Page {
        let mut page = if self.full { Page::default() } else { Page::one_screen() };
        view.text(&mut page);
        page
    }

    pub fn print(self, view: &impl View) -> Result<()> {
        if self.json { render::print_json(view) } else { self.page(view).print() }
    }

    /// A refusal is an error, so its text goes to standard error. A script still gets its document.
    pub fn refuse(self, view: &impl View) -> Result<()> {
        self.page(view).eprint();
        if self.json { self.print(view) } else { Ok(()) }
    }
}

/// Parses one of these values by its name, and lists the names in the help.
pub fn one_of<T: Copy + Display + Send + Sync + 'static>(
    values: &'static [T],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(values.iter().map(T::to_string)).try_map(|name| {
        values.iter().copied().find(|value| value.to_string() == name).ok_or("no such value")
    })
}

/// Words that go on record.
pub fn words(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() {
        Err("it goes on record, so it cannot be blank")
    } else if is_placeholder(text) {
        Err("that is a placeholder; put your own words in its place, since they go on record")
    } else {
        Ok(text.to_owned())
    }
}

/// An amount that is not negative, with or without its dollar sign.
pub fn dollars(text: &str) -> Result<Money, &'static str> {
    let amount: Money = text.trim().trim_start_matches('$').parse()?;
    if amount.is_negative() { Err("an amount cannot be negative") } else { Ok(amount) }
}
