//! Exact arithmetic on Kubernetes resource quantities.

use std::{
    cmp::Ordering,
    collections::BTreeMap,
    fmt,
    hash::{Hash, Hasher},
    str::FromStr,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Text;

/// A map from resource names to quantities, like Kubernetes' `ResourceList`.
pub type Resources = BTreeMap<Text, Quantity>;

const NANOS: i128 = 1_000_000_000;
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

/// A Kubernetes resource quantity, such as `500m` or `2Gi`. Quantities are compared by value.
///
/// Arithmetic is exact to the API's precision of 10⁻⁹. It saturates at about 1.7 × 10²⁹, which is
/// more than the largest 64-bit amount times the largest 32-bit count.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    nanos: i128,
    /// Whether to format with a binary suffix such as `Gi`. It does not affect the value.
    binary: bool,
}

/// An error for text that cannot be parsed as a [`Quantity`].
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("{0:?} is not a quantity")]
pub struct InvalidQuantity(String);

impl Quantity {
    /// The amount 1.
    pub const ONE: Self = Self { nanos: NANOS, binary: false };

    /// Returns `true` if the amount is 0.
    pub fn is_zero(self) -> bool {
        self.nanos == 0
    }

    /// Returns the sum of two amounts.
    pub fn plus(self, other: Self) -> Self {
        Self {
            nanos: self.nanos.saturating_add(other.nanos),
            binary: if self.is_zero() { other.binary } else { self.binary },
        }
    }

    /// Returns `self` minus `other`, which may be negative.
    pub fn minus(self, other: Self) -> Self {
        self.plus(Self { nanos: other.nanos.saturating_neg(), ..other })
    }

    /// Returns the amount as an integer, such as 4000 for `4k`.
    ///
    /// Returns `None` if the amount is fractional or out of range.
    pub fn to_u64(self) -> Option<u64> {
        u64::try_from(self.nanos / NANOS).ok().filter(|_| self.nanos % NANOS == 0)
    }

    /// Returns the amount multiplied by `count`.
    pub fn times(self, count: u32) -> Self {
        Self { nanos: self.nanos.saturating_mul(count.into()), ..self }
    }
}

impl FromStr for Quantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, InvalidQuantity> {
        parse(text).ok_or_else(|| InvalidQuantity(text.to_owned()))
    }
}

fn parse(text: &str) -> Option<Quantity> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let number_end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, suffix) = unsigned.split_at(number_end.unwrap_or(unsigned.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return None;
    }
    let position_in = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix);
    let kibi_power = position_in(&BINARY_SUFFIXES).unwrap_or(0);
    let ten_power = match position_in(&DECIMAL_SUFFIXES) {
        Some(position) => position as i64 * 3 - 9,
        None if kibi_power > 0 => 0,
        None => suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into(),
    };

    let mut digits: Vec<u8> =
        whole.bytes().chain(fraction.bytes()).rev().map(|d| d - b'0').collect();
    for _ in 0..kibi_power {
        multiply_by_1024(&mut digits);
    }
    let mut nanos = scale_rounding_up(&digits, ten_power + 9 - fraction.len() as i64);
    if kibi_power > 0 {
        // The API server caps binary amounts, and only those, at 64 bits.
        nanos = nanos.min(i128::from(i64::MAX) * NANOS);
    }
    Some(Quantity {
        nanos: if text.starts_with('-') { -nanos } else { nanos },
        binary: kibi_power > 0,
    })
}

/// Multiplies decimal `digits`, least significant first. Working on digits keeps long fractions
/// exact.
fn multiply_by_1024(digits: &mut Vec<u8>) {
    digits.extend([0; 4]);
    let mut carry = 0u32;
    for digit in digits {
        carry += u32::from(*digit) * 1024;
        *digit = (carry % 10) as u8;
        carry /= 10;
    }
}

fn scale_rounding_up(digits: &[u8], ten_power: i64) -> i128 {
    let below_precision = usize::try_from(-ten_power).unwrap_or(0).min(digits.len());
    let (dropped, kept) = digits.split_at(below_precision);
    let append = |value: i128, digit: &u8| value.saturating_mul(10).saturating_add((*digit).into());
    let scale = 10i128.saturating_pow(ten_power.clamp(0, 64) as u32);
    let value = kept.iter().rev().fold(0, append).saturating_mul(scale);
    value.saturating_add(dropped.iter().any(|digit| *digit != 0).into())
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_zero() {
            return f.write_str("0");
        }
        let units = self.nanos / NANOS;
        let fits_binary = self.nanos % (1024 * NANOS) == 0 && i64::try_from(units).is_ok();
        let (mut amount, base, suffixes) = if self.binary && fits_binary {
            (units, 1024, &BINARY_SUFFIXES[..])
        } else {
            (self.nanos, 1000, &DECIMAL_SUFFIXES[..])
        };
        let mut step = 0;
        while amount % base == 0 && step + 1 < suffixes.len() {
            amount /= base;
            step += 1;
        }
        write!(f, "{amount}{}", suffixes[step])
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl Hash for Quantity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.nanos.hash(state);
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        // Custom resources keep a quantity as the user wrote it, which may be a JSON integer.
        impl de::Visitor<'_> for Visitor {
            type Value = Quantity;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a quantity")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_i64<E: de::Error>(self, units: i64) -> Result<Quantity, E> {
                self.visit_str(&units.to_string())
            }

            fn visit_u64<E: de::Error>(self, units: u64) -> Result<Quantity, E> {
                self.visit_str(&units.to_string())
            }
        }

        deserializer.deserialize_any(Visitor)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn only_a_whole_amount_is_a_number() {
        let less_one = |text: &str| text.parse::<Quantity>().unwrap().minus(Quantity::ONE).to_u64();
        assert_eq!(["1", "40k", "3Ki"].map(less_one), [0, 39_999, 3071].map(Some));
        assert_eq!(["1500m", "0", "99E"].map(less_one), [None; 3]);
    }

    #[test]
    fn spellings_become_canonical() {
        for (given, canonical) in [
            ("0Gi", "0"),
            ("0.5", "500m"),
            (".5", "500m"),
            ("+5.", "5"),
            ("-1500m", "-1500m"),
            ("100e-3", "100m"),
            ("129E6", "129M"),
            ("1E", "1E"),
            ("1.5Gi", "1536Mi"),
            ("0.1Ki", "102400m"),
            ("1024", "1024"),
            ("0.0000000001", "1n"),
            ("1e-2000000000", "1n"),
            ("0e2000000000", "0"),
            ("1.000000000000000000000000000000000000000001", "1000000001n"),
            ("9Ei", "9223372036854775807"),
        ] {
            assert_eq!(quantity(given).to_string(), canonical, "{given}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", ".", "Gi", "1.2.3", "1 Gi", "1KI", "1e", "1e1.5", "--1", "１"] {
            assert_eq!(text.parse::<Quantity>(), Err(InvalidQuantity(text.into())));
        }
    }

    #[test]
    fn the_largest_amount_times_the_largest_count_is_exact() {
        let product = quantity("9223372036854775807").times(i32::MAX as u32);
        assert_eq!(product.to_string(), "19807040619342712359383728129");
        assert_eq!(quantity("4Ei").times(4).to_string(), "18446744073709551616");
    }

    #[test]
    fn absurd_amounts_saturate() {
        let huge = quantity("1e100");
        assert_eq!(huge.times(9).plus(huge), huge);
        assert!(huge > quantity("1e29"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_is_refused_or_reads_back_equal(text in "[-+.0-9eEiKMnm é]{0,8}") {
            if let Ok(amount) = text.parse::<Quantity>() {
                prop_assert_eq!(quantity(&amount.to_string()), amount);
            }
        }

        #[test]
        fn what_is_printed_reads_back_equal(
            text in "[+-]?[0-9]{0,45}\\.?[0-9]{1,45}([KMGTPE]i|[numkMGTPE]|e-?[0-9]{1,3})?",
            count in 0..u32::MAX,
        ) {
            let amount = quantity(&text);
            prop_assert_eq!(quantity(&amount.to_string()), amount);
            let product = quantity(text.trim_start_matches('-')).times(count);
            prop_assert_eq!(quantity(&product.to_string()), product);
        }
    }
}
