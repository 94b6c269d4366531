//! What the options of several commands share.

use crate::base::Money;
use std::fmt::Display;

use anyhow::Result;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::render::{self, View};

#[derive(Args, Clone, Copy)]
pub struct Output {
    /// Print one JSON document instead of text
    #[arg(long)]
    pub json: bool,
}

impl Output {
    pub fn print(self, view: &impl View) -> Result<()> {
        render::print(view, self.json)
    }

    /// A refusal is an error, so its text goes to standard error. A script still gets its document.
    pub fn refuse(self, view: &impl View) -> Result<()> {
        let mut page = render::Page::default();
        view.text(&mut page);
        page.eprint();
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
    } else {
        Ok(text.to_owned())
    }
}

/// An amount that is not negative, with or without its dollar sign.
pub fn dollars(text: &str) -> Result<Money, &'static str> {
    let amount: Money = text.trim().trim_start_matches('$').parse()?;
    if amount.is_negative() { Err("an amount cannot be negative") } else { Ok(amount) }
}
