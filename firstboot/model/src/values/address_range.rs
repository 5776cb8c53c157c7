//! A range of IPv4 addresses.

use std::{fmt, net::Ipv4Addr, str::FromStr};

use ipnet::Ipv4Net;

/// One address, a subnet, or `FIRST-LAST`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AddressRange {
    pub first: Ipv4Addr,
    pub last: Ipv4Addr,
}

impl AddressRange {
    pub fn contains(self, address: Ipv4Addr) -> bool {
        (self.first..=self.last).contains(&address)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}

impl From<Ipv4Net> for AddressRange {
    fn from(subnet: Ipv4Net) -> Self {
        Self { first: subnet.network(), last: subnet.broadcast() }
    }
}

impl FromStr for AddressRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(subnet) = text.trim().parse::<Ipv4Net>() {
            let start = subnet.trunc();
            let mistake = || format!("{subnet} is not the start of a subnet; write {start}, or FIRST-LAST");
            return (subnet == start).then(|| subnet.into()).ok_or_else(mistake);
        }
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(first), Ok(last)) if first <= last => Ok(Self { first, last }),
            (Ok(_), Ok(_)) => Err(format!("{text:?} ends before it starts; swap the two addresses")),
            _ => Err(format!(
                "{text:?} is not a range of IPv4 addresses; write it as \"10.0.0.240-10.0.0.250\" or \"10.0.0.240/28\""
            )),
        }
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.last)
    }
}

crate::serde_as_text!(AddressRange);

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn each_spelling_gives_the_same_range_or_names_its_mistake() {
        let read = |text: &str| text.parse::<AddressRange>().map_or_else(|error| error, |range| range.to_string());
        assert_eq!(["10.0.0.16/30", " 10.0.0.16 - 10.0.0.19 "].map(read), ["10.0.0.16-10.0.0.19"; 2]);
        assert_eq!(read("10.0.0.7"), "10.0.0.7-10.0.0.7");
        assert!(read("10.0.0.240/24").contains("write 10.0.0.0/24") && read("10.0.0.9-10.0.0.1").contains("swap"));
        assert!(read("10.0.0.240-250").contains("is not a range"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_range_reads_back(a: u32, b: u32) {
            let range = AddressRange { first: a.min(b).into(), last: a.max(b).into() };
            prop_assert_eq!(range.to_string().parse(), Ok(range));
        }
    }
}
