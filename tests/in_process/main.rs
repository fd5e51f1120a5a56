//! The real drivers and protocols against the card models, in this process and on a virtual clock.
#![cfg_attr(not(feature = "whole"), allow(dead_code, unused_imports))]

mod connections;
mod delivery;
#[cfg(feature = "whole")]
mod dropped;
mod events;
#[cfg(feature = "whole")]
mod families;
mod faults;
#[cfg(feature = "whole")]
mod firmware;
mod fixture;
#[cfg(feature = "whole")]
mod front_pages;
#[cfg(feature = "whole")]
mod ipoib;
#[cfg(feature = "whole")]
mod lifecycle;
#[cfg(feature = "whole")]
mod management;
#[cfg(feature = "whole")]
mod manual;
#[cfg(feature = "whole")]
mod storage;
#[cfg(feature = "whole")]
mod strictness;
#[cfg(feature = "whole")]
mod verbs;
#[cfg(feature = "whole")]
mod witness;
