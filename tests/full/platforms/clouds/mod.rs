//! Clouds: their disk formats, a mock of Azure, and a stand-in for a cloud controller.

mod azure;
mod controller;
mod formats;
