//! Real disks that are damaged, full or hung.

mod files;
mod hung;
mod journal;
mod space;
mod table;
