//! `kimg build`, `check` and `lock`.

use std::{
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Result, bail, ensure};

use crate::{
    layers::{self, Firstboot},
    lock::{self, Lock, Wanted},
    outputs::{self, Format},
    recipe::Recipe,
    sources::Sources,
    store::Store,
};

#[derive(clap::Args)]
pub struct Build {
    recipe: PathBuf,
    /// Where the outputs go [default: out/NAME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The formats to write, in place of the recipe's
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    format: Vec<Format>,
    /// Fail if the lock is missing or does not fit the recipe
    #[arg(long)]
    locked: bool,
    /// Use no network. Implies --locked
    #[arg(long)]
    offline: bool,
}

pub fn build(options: &Build) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "`kimg build` needs Linux");
    let started = Instant::now();
    let recipe = Recipe::load(&options.recipe)?;
    let firstboot = Firstboot::locate()?;
    let store = Store::open_default()?;
    let sources = Sources { recipe: &recipe, store: &store, offline: options.offline };
    let lock = current_lock(&sources, &lock_path(&options.recipe), options.locked || options.offline)?;
    let baked = layers::bake(&sources, &lock, &firstboot)?;

    let out = options.out.clone().unwrap_or_else(|| Path::new("out").join(recipe.name.as_str()));
    let kernel_args: Vec<_> = recipe.os.kernel_args.iter().map(|argument| argument.get_ref().clone()).collect();
    let job = outputs::Job {
        image: &baked.image,
        layers: &baked.layers,
        tools: &baked.tools,
        slot_size: recipe.disk.slot_size.map(|size| size.0),
        kernel_args: &kernel_args,
        formats: if options.format.is_empty() { recipe.formats() } else { &options.format },
        store: &store,
    };
    outputs::write(&job, &out)?;
    eprintln!("built {} in {} s", baked.image.label(), started.elapsed().as_secs());
    println!("{}", out.display());
    Ok(())
}

pub fn check(path: &Path) -> Result<()> {
    let recipe = Recipe::load(path)?;
    println!("{} is a valid recipe: {}, with Kubernetes {}", path.display(), recipe.name, recipe.version());
    Ok(())
}

pub fn lock(path: &Path) -> Result<()> {
    let (recipe, store) = (Recipe::load(path)?, Store::open_default()?);
    let sources = Sources { recipe: &recipe, store: &store, offline: false };
    lock::resolve(&sources, &Wanted::by(&recipe)?, None)?.save(&lock_path(path))?;
    println!("{}", lock_path(path).display());
    Ok(())
}

fn lock_path(recipe: &Path) -> PathBuf {
    recipe.with_extension("lock")
}

/// The lock at `path`, brought in line with the recipe unless it is `frozen`.
fn current_lock(sources: &Sources, path: &Path, frozen: bool) -> Result<Lock> {
    let wanted = Wanted::by(sources.recipe)?;
    let old = Lock::load(path)?;
    match (&old, old.as_ref().map(|old| wanted.stale_in(old)).unwrap_or_default()) {
        (Some(old), stale) if stale.is_empty() => return Ok(old.clone()),
        (Some(_), stale) if frozen => bail!("{} is stale for {}; run `kimg lock`", path.display(), stale.join(", ")),
        (None, _) if frozen => bail!("there is no lock at {}; run `kimg lock`", path.display()),
        _ => {}
    }
    let lock = lock::resolve(sources, &wanted, old.as_ref())?;
    if let Err(error) = lock.save(path) {
        eprintln!("warning: the next build may choose other versions: {error:#}");
    }
    Ok(lock)
}
