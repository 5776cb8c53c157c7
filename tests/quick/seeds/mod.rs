mod check;
mod node;
mod samples;
