//! Amounts as people read them. A bound is rounded outwards, so that it stays true.

use bigdecimal::RoundingMode;

use super::money::Money;

const CENTS: i64 = 2;

/// What an amount says about the true figure, which decides how it is rounded.
#[derive(Clone, Copy)]
pub enum Meant {
    About,
    AtMost,
    AtLeast,
}

/// How amounts are written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dollars {
    /// To the cent, or to two leading digits if that is finer.
    Rounded,
    Exact,
}

/// Writes the amounts of one table with the same number of decimals, so that they line up.
#[derive(Clone, Copy)]
pub struct DollarColumns {
    style: Dollars,
    decimals: i64,
}

impl Dollars {
    pub fn about(self, amount: &Money) -> String {
        self.of(amount, Meant::About)
    }

    pub fn at_most(self, amount: &Money) -> String {
        self.of(amount, Meant::AtMost)
    }

    pub fn at_least(self, amount: &Money) -> String {
        self.of(amount, Meant::AtLeast)
    }

    /// With its dollar sign.
    pub fn of(self, amount: &Money, meant: Meant) -> String {
        let figure = self.columns([amount]).cell(Some(amount), meant);
        // $0.040 is four cents.
        let zeros = figure.len() - figure.trim_end_matches('0').len();
        let spare =
            figure.split_once('.').map_or(0, |(_, it)| it.len().saturating_sub(CENTS as usize));
        let figure = &figure[..figure.len() - zeros.min(spare)];
        figure.strip_prefix('-').map_or(format!("${figure}"), |debt| format!("-${debt}"))
    }

    /// Rounding keeps two digits of the largest amount, and turns none into zero.
    pub fn columns<'a>(self, amounts: impl IntoIterator<Item = &'a Money>) -> DollarColumns {
        let amounts: Vec<_> = amounts.into_iter().collect();
        let needed = match self {
            Self::Exact => amounts.iter().map(|amount| amount.decimals()).max(),
            Self::Rounded => {
                let largest =
                    amounts.iter().max().map(|amount| amount.denoised().decimals_to_show(2));
                amounts
                    .iter()
                    .map(|amount| amount.denoised().decimals_to_show(1))
                    .chain(largest)
                    .max()
            }
        };
        DollarColumns { style: self, decimals: needed.unwrap_or(0).max(CENTS) }
    }
}

impl DollarColumns {
    pub fn cell(self, amount: Option<&Money>, meant: Meant) -> String {
        let Some(amount) = amount else { return "unknown".into() };
        let mode = match meant {
            Meant::About => RoundingMode::HalfUp,
            Meant::AtMost => RoundingMode::Ceiling,
            Meant::AtLeast => RoundingMode::Floor,
        };
        match self.style {
            Dollars::Exact => amount.with_decimals(self.decimals, mode).to_string(),
            Dollars::Rounded => amount.denoised().with_decimals(self.decimals, mode).to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn money(text: &str) -> Money {
        text.parse().unwrap()
    }

    #[test]
    fn an_amount_has_cents_or_two_leading_digits() {
        for (amount, about, at_least, at_most) in [
            ("10.625365", "$10.63", "$10.62", "$10.63"),
            ("0E-8", "$0.00", "$0.00", "$0.00"),
            ("6E+1", "$60.00", "$60.00", "$60.00"),
            ("0.04", "$0.04", "$0.04", "$0.04"),
            ("0.0005482", "$0.00055", "$0.00054", "$0.00055"),
            ("0.30000000000000004", "$0.30", "$0.30", "$0.30"),
            ("-1.234", "-$1.23", "-$1.24", "-$1.23"),
        ] {
            let shown = [Meant::About, Meant::AtLeast, Meant::AtMost]
                .map(|meant| Dollars::Rounded.of(&money(amount), meant));
            assert_eq!(shown, [about, at_least, at_most]);
        }
        assert_eq!(Dollars::Exact.at_most(&money("10.625365")), "$10.625365");
    }

    #[test]
    fn a_column_has_one_number_of_decimals_and_true_bounds() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..500 {
            let amounts = [(); 3].map(|()| Money::new(random.i64(0..100_000), random.i32(0..12)));
            let columns = Dollars::Rounded.columns(&amounts);
            for amount in &amounts {
                let [low, near, high] = [Meant::AtLeast, Meant::About, Meant::AtMost]
                    .map(|meant| money(&columns.cell(Some(amount), meant)));
                assert!(low <= *amount && *amount <= high, "{amount}");
                assert_eq!(near.is_positive(), amount.is_positive());
                assert_eq!(near.decimals(), columns.decimals);
            }
        }
    }
}
