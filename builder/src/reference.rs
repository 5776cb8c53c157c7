//! The commands that describe kimg itself: shell completions, man pages and JSON schemas.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Subcommand, ValueEnum};
use clap_complete::Shell;
use kimg_model::formats::cluster_file::ClusterFile;
use schemars::generate::SchemaSettings;

#[derive(Subcommand)]
pub enum Command {
    /// Print the completions for a shell
    Completions { shell: Shell },
    /// Write a man page for each command
    Man { dir: PathBuf },
    /// Print the JSON schema of the recipe or the cluster file, for editors
    Schema { file: File },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum File {
    #[cfg(target_os = "linux")]
    Recipe,
    Cluster,
}

pub fn run(command: Command, mut program: clap::Command) -> Result<()> {
    match command {
        Command::Completions { shell } => {
            // The generator would panic on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut program, "kimg", &mut script);
            crate::stdout::print(String::from_utf8(script)?)
        }
        Command::Man { dir } => {
            fs_err::create_dir_all(&dir)?;
            Ok(clap_mangen::generate_to(program, dir)?)
        }
        Command::Schema { file } => {
            // Draft 7 is the latest that TOML editors understand.
            let generator = SchemaSettings::draft07().into_generator();
            let schema = match file {
                #[cfg(target_os = "linux")]
                File::Recipe => generator.into_root_schema_for::<kimg_image::recipe::Recipe>(),
                File::Cluster => generator.into_root_schema_for::<ClusterFile>(),
            };
            crate::stdout::json(&schema.as_value())
        }
    }
}
