//! US dollars, with the arithmetic and the stored text of Python's `Decimal` in its default context.
//!
//! Seals and admissions are hashed, so `0.00000` and `0` are different evidence although they are
//! equal amounts. Comparison is by value. JSON keeps Python's spelling, such as `0E-8`, and `Display`,
//! which is for people, never shows an exponent.

use std::cmp::Ordering;
use std::fmt;
use std::iter::Sum;
use std::num::NonZeroU64;
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::str::FromStr;
use std::sync::Arc;

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};

use super::names::json_text;

const PRECISION: NonZeroU64 = NonZeroU64::new(28).unwrap();
const TEXT_BYTES_MAX: usize = 200;
const EXPONENT_MAX: u32 = 1000;

#[derive(Clone, Debug)]
pub struct Money(Digits);

/// `units` × 10^-`scale`. Nearly every amount is small, and then needs no allocation.
#[derive(Clone, Debug)]
enum Digits {
    Small { units: i64, scale: i32 },
    Large(Arc<BigDecimal>),
}

json_text!(
    Money,
    Money::from_str,
    Money::stored,
    "an amount of US dollars as decimal text in quotes"
);

impl Money {
    pub const ZERO: Self = Self::new(0, 0);

    /// `units` × 10^-`scale`.
    pub const fn new(units: i64, scale: i32) -> Self {
        Self(Digits::Small { units, scale })
    }

    pub fn millionths(units: u128) -> Self {
        Self::unrounded(BigDecimal::new(units.into(), 6))
    }

    pub fn is_positive(&self) -> bool {
        *self > Self::ZERO
    }

    pub fn is_negative(&self) -> bool {
        *self < Self::ZERO
    }

    pub fn times(&self, factor: &Self) -> Self {
        if let (
            &Digits::Small { units: a, scale: a_scale },
            &Digits::Small { units: b, scale: b_scale },
        ) = (&self.0, &factor.0)
            && let Some((units, scale)) = a.checked_mul(b).zip(a_scale.checked_add(b_scale))
        {
            return Self::new(units, scale);
        }
        let (a, a_scale) = self.exact().into_bigint_and_exponent();
        let (b, b_scale) = factor.exact().into_bigint_and_exponent();
        Self::rounded(BigDecimal::new(a * b, a_scale + b_scale))
    }

    /// For an amount that has been through a float, such as 6.000000000000001e-7. It keeps 12
    /// significant digits, and no trailing zeros.
    pub fn without_float_noise(&self) -> Self {
        let digits = const { NonZeroU64::new(12).unwrap() };
        let rounded =
            self.exact().with_precision_round(digits, RoundingMode::HalfEven).normalized();
        Self::unrounded(rounded.with_scale(rounded.fractional_digit_count().max(0)))
    }

    /// As it is, unless it has more decimals than any price gives, which only a float leaves.
    pub fn denoised(&self) -> Self {
        if self.decimals() > 14 { self.without_float_noise() } else { self.clone() }
    }

    /// How many digits follow the point.
    pub fn decimals(&self) -> i64 {
        self.parts().2.max(0)
    }

    /// How many decimals it takes to show this many of its leading digits. Zero takes none.
    pub fn decimals_to_show(&self, leading_digits: i64) -> i64 {
        let (_, digits, scale) = self.parts();
        if digits == "0" { 0 } else { (scale - digits.len() as i64 + leading_digits).max(0) }
    }

    pub fn with_decimals(&self, decimals: i64, mode: RoundingMode) -> Self {
        Self::unrounded(self.exact().with_scale_round(decimals, mode))
    }

    /// The text that evidence and JSON hold, which is what Python's `str` gives.
    pub fn stored(&self) -> String {
        let (sign, digits, scale) = self.parts();
        let exponent = digits.len() as i64 - scale - 1;
        if scale >= 0 && exponent >= -6 {
            return self.to_string();
        }
        let (first, rest) = digits.split_at(1);
        let point = if rest.is_empty() { "" } else { "." };
        format!("{sign}{first}{point}{rest}E{exponent:+}")
    }

    /// The sign, the digits, and how many of those follow the point.
    fn parts(&self) -> (&'static str, String, i64) {
        let sign = if self.is_negative() { "-" } else { "" };
        match &self.0 {
            Digits::Small { units, scale } => {
                (sign, units.unsigned_abs().to_string(), (*scale).into())
            }
            Digits::Large(value) => {
                let (units, scale) = value.as_bigint_and_scale();
                (sign, units.magnitude().to_string(), scale)
            }
        }
    }

    /// For drawing and for spreadsheets, never for accounting.
    pub fn approximate(&self) -> f64 {
        self.exact().to_f64().unwrap_or(f64::NAN)
    }

    fn exact(&self) -> BigDecimal {
        match &self.0 {
            Digits::Small { units, scale } => BigDecimal::new((*units).into(), (*scale).into()),
            Digits::Large(value) => BigDecimal::clone(value),
        }
    }

    fn unrounded(value: BigDecimal) -> Self {
        let (units, scale) = value.as_bigint_and_scale();
        match (units.to_i64(), i32::try_from(scale)) {
            (Some(units), Ok(scale)) => Self::new(units, scale),
            _ => Self(Digits::Large(Arc::new(value))),
        }
    }

    fn rounded(mut value: BigDecimal) -> Self {
        // Rounding 99…9 up gains a digit, so it can take two turns.
        while value.digits() > PRECISION.get() {
            value = value.with_precision_round(PRECISION, RoundingMode::HalfEven);
        }
        Self::unrounded(value)
    }

    /// Both coefficients at the finer scale, if they stay small.
    fn aligned(&self, other: &Self) -> Option<(i64, i64, i32)> {
        let (
            &Digits::Small { units: a, scale: a_scale },
            &Digits::Small { units: b, scale: b_scale },
        ) = (&self.0, &other.0)
        else {
            return None;
        };
        let scale = a_scale.max(b_scale);
        let widen =
            |units: i64, from: i32| units.checked_mul(10_i64.checked_pow(scale.abs_diff(from))?);
        Some((widen(a, a_scale)?, widen(b, b_scale)?, scale))
    }

    fn combined(
        &self,
        other: &Self,
        small: fn(i64, i64) -> Option<i64>,
        large: fn(BigInt, BigInt) -> BigInt,
    ) -> Self {
        if let Some((a, b, scale)) = self.aligned(other)
            && let Some(units) = small(a, b)
        {
            return Self::new(units, scale);
        }
        let (a, b) = (self.exact(), other.exact());
        let scale = a.fractional_digit_count().max(b.fractional_digit_count());
        let units = |value: BigDecimal| value.with_scale(scale).into_bigint_and_exponent().0;
        Self::rounded(BigDecimal::new(large(units(a), units(b)), scale))
    }
}

impl FromStr for Money {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const SYNTAX: &str = "an amount must be a plain decimal number such as 12.50";
        if text.len() > TEXT_BYTES_MAX {
            return Err("an amount has at most 200 characters");
        }
        let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let exponent: i32 = exponent.parse().map_err(|_| SYNTAX)?;
        if exponent.unsigned_abs() > EXPONENT_MAX {
            return Err("an amount's exponent lies between -1000 and 1000");
        }
        let unsigned = number.strip_prefix(['+', '-']).unwrap_or(number);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let digits = || whole.bytes().chain(fraction.bytes());
        if digits().next().is_none() || !digits().all(|byte| byte.is_ascii_digit()) {
            return Err(SYNTAX);
        }
        let sign = if number.starts_with('-') { -1 } else { 1 };
        let scale = fraction.len() as i32 - exponent;
        let push =
            |units: i64, digit: u8| units.checked_mul(10)?.checked_add((digit - b'0').into());
        if let Some(units) = digits().try_fold(0, push) {
            return Ok(Self::new(sign * units, scale));
        }
        let units: BigInt = [whole, fraction].concat().parse().map_err(|_| SYNTAX)?;
        Ok(Self::unrounded(BigDecimal::new(units * sign, scale.into())))
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, digits, scale) = self.parts();
        match usize::try_from(scale) {
            Ok(scale) if scale > 0 => {
                let padded = format!("{digits:0>width$}", width = scale + 1);
                let (whole, fraction) = padded.split_at(padded.len() - scale);
                write!(f, "{sign}{whole}.{fraction}")
            }
            _ if digits == "0" => f.write_str("0"),
            _ => write!(f, "{sign}{digits}{}", "0".repeat(scale.unsigned_abs() as usize)),
        }
    }
}

impl Add<&Money> for &Money {
    type Output = Money;

    fn add(self, other: &Money) -> Money {
        self.combined(other, i64::checked_add, |a, b| a + b)
    }
}

impl Sub<&Money> for &Money {
    type Output = Money;

    fn sub(self, other: &Money) -> Money {
        self.combined(other, i64::checked_sub, |a, b| a - b)
    }
}

impl AddAssign<&Money> for Money {
    fn add_assign(&mut self, other: &Money) {
        *self = &*self + other;
    }
}

impl SubAssign<&Money> for Money {
    fn sub_assign(&mut self, other: &Money) {
        *self = &*self - other;
    }
}

impl<T: std::borrow::Borrow<Money>> Sum<T> for Money {
    fn sum<I: Iterator<Item = T>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, |total, amount| &total + amount.borrow())
    }
}

impl Default for Money {
    fn default() -> Self {
        Self::ZERO
    }
}

impl Ord for Money {
    fn cmp(&self, other: &Self) -> Ordering {
        match self.aligned(other) {
            Some((a, b, _)) => a.cmp(&b),
            None => self.exact().cmp(&other.exact()),
        }
    }
}

impl PartialOrd for Money {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Money {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Money {}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn usd(text: &str) -> Money {
        text.parse().unwrap()
    }

    // The right-hand sides are what CPython 3.11 prints.
    #[test]
    fn text_is_pythons() {
        for (given, printed) in [
            ("0.000001", "0.000001"),
            ("0.00000012", "1.2E-7"),
            ("0.00000000", "0E-8"),
            ("1e2", "1E+2"),
            ("0E+2", "0E+2"),
            ("+.50", "0.50"),
            ("7.", "7"),
            ("-1.5e-9", "-1.5E-9"),
            ("0.10000000000000000555111512312578270", "0.10000000000000000555111512312578270"),
        ] {
            assert_eq!(usd(given).stored(), printed);
        }
    }

    #[test]
    fn sums_keep_the_scale_and_round_half_to_even() {
        for (a, b, sum) in [
            ("2.19152", "-2.19152", "0.00000"),
            ("3.499", "0.00000", "3.49900"),
            ("0", "1E+2", "100"),
            ("1", "5E-28", "1.000000000000000000000000000"),
            ("1", "15E-28", "1.000000000000000000000000002"),
            ("1", "501E-30", "1.000000000000000000000000001"),
            ("9.999999999999999999999999999", "6E-28", "10.00000000000000000000000000"),
            ("1", "0E-40", "1.000000000000000000000000000"),
            ("0E-40", "0", "0E-40"),
        ] {
            assert_eq!((&usd(a) + &usd(b)).stored(), sum, "{a} + {b}");
        }
    }

    #[test]
    fn only_finite_decimals_are_amounts() {
        for text in ["", ".", "NaN", "Infinity", "1_0", "1,5", "$1", " 1", "1e", "--1", "1E+9999"] {
            assert!(text.parse::<Money>().is_err(), "{text:?}");
        }
    }

    fn amount() -> impl Strategy<Value = Money> {
        (any::<i64>(), 0..63_u32, -4..24)
            .prop_map(|(n, shift, scale)| Money::new(n >> shift, scale))
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn people_see_the_same_amount_with_no_exponent(a in amount()) {
            prop_assert!(!a.to_string().contains('E') && usd(&a.to_string()) == a);
        }

        #[test]
        fn text_survives_a_round_trip(a in amount(), b in amount()) {
            let text = (&a + &b).stored();
            prop_assert_eq!(usd(&text).stored(), text);
        }

        #[test]
        fn small_and_large_arithmetic_agree(a in amount(), b in amount()) {
            let large = Money(Digits::Large(Arc::new(a.exact())));
            prop_assert_eq!((&a + &b).stored(), (&large + &b).stored());
            prop_assert_eq!((&a - &b).stored(), (&large - &b).stored());
            prop_assert_eq!(a.cmp(&b), large.cmp(&b));
        }
    }
}
