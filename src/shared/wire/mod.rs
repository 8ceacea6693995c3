//! Format 1 of the shared records, apart from the structs that the logic works with.
//!
//! During a live upgrade or rollback, two versions of the module read and write each other's records. So a field
//! keeps its name and type, an enum gains no value, and a new field has a default and bears being dropped.
//! Other plugins can read these records, so none holds a password or a token.

mod catalog;
mod lifecycle;
mod registry;
mod report;

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use catalog::*;
pub(crate) use lifecycle::*;
pub(crate) use registry::*;
pub(crate) use report::*;

use crate::phase::Phase;
use crate::registry::{Kind, WarmupBy};

/// A type of the logic that has a form on the wire.
pub(crate) trait Stored: Sized {
    type Wire: Serialize + DeserializeOwned;

    fn to_wire(&self) -> Self::Wire;

    fn from_wire(wire: Self::Wire) -> Self;

    /// Carries what the wire leaves out over from this node's previous copy.
    fn keep_secrets_of(&mut self, _previous: &Self) {}
}

/// Pairs a struct with a wire struct of the same fields, or an enum with a wire enum of the same variants.
macro_rules! stored_as {
    ($logic:ty => $wire:ty { $($field:ident),* $(,)? } $(with secrets in $holder:ident)?) => {
        impl $crate::shared::wire::Stored for $logic {
            type Wire = $wire;

            fn to_wire(&self) -> $wire {
                Self::Wire { $($field: $crate::shared::wire::Stored::to_wire(&self.$field)),* }
            }

            fn from_wire(wire: $wire) -> Self {
                Self { $($field: $crate::shared::wire::Stored::from_wire(wire.$field)),* }
            }

            $(fn keep_secrets_of(&mut self, previous: &Self) {
                self.$holder.keep_secrets_of(&previous.$holder);
            })?
        }
    };
    ($logic:ty => $wire:ty [ $($variant:ident),* $(,)? ]) => {
        impl $crate::shared::wire::Stored for $logic {
            type Wire = $wire;

            fn to_wire(&self) -> $wire {
                match self { $(Self::$variant => Self::Wire::$variant),* }
            }

            fn from_wire(wire: $wire) -> Self {
                match wire { $(Self::Wire::$variant => Self::$variant),* }
            }
        }
    };
}
pub(crate) use stored_as;

macro_rules! stored_as_it_is {
    ($($plain:ty),*) => {$(
        impl Stored for $plain {
            type Wire = Self;

            fn to_wire(&self) -> Self {
                self.clone()
            }

            fn from_wire(wire: Self) -> Self {
                wire
            }
        }
    )*};
}

// The names of the three enums are public, and so as fixed as the format.
stored_as_it_is!(bool, u8, u16, u32, u64, usize, f64, String, IpAddr, Phase, Kind, WarmupBy);

impl<T: Stored> Stored for Option<T> {
    type Wire = Option<T::Wire>;

    fn to_wire(&self) -> Self::Wire {
        self.as_ref().map(T::to_wire)
    }

    fn from_wire(wire: Self::Wire) -> Self {
        wire.map(T::from_wire)
    }
}

impl<T: Stored> Stored for Vec<T> {
    type Wire = Vec<T::Wire>;

    fn to_wire(&self) -> Self::Wire {
        self.iter().map(T::to_wire).collect()
    }

    fn from_wire(wire: Self::Wire) -> Self {
        wire.into_iter().map(T::from_wire).collect()
    }
}

impl<T: Stored> Stored for BTreeMap<String, T> {
    type Wire = BTreeMap<String, T::Wire>;

    fn to_wire(&self) -> Self::Wire {
        self.iter().map(|(key, value)| (key.clone(), value.to_wire())).collect()
    }

    fn from_wire(wire: Self::Wire) -> Self {
        wire.into_iter().map(|(key, value)| (key, T::from_wire(value))).collect()
    }
}

impl<A: Stored, B: Stored> Stored for (A, B) {
    type Wire = (A::Wire, B::Wire);

    fn to_wire(&self) -> Self::Wire {
        (self.0.to_wire(), self.1.to_wire())
    }

    fn from_wire(wire: Self::Wire) -> Self {
        (A::from_wire(wire.0), B::from_wire(wire.1))
    }
}
