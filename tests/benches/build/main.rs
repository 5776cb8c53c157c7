//! Building a qcow2 disk: against mkosi, with more images, and as a download.

#![expect(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

use kimg_tests::{
    Run,
    bench::{Samples, is_chosen, rounds, seconds},
    build::{Layer, Layout, Project},
    default_image, peak_memory, repository,
};

const FIRST: &str = "first build";
const FILE: &str = "rebuild after changing a file";
const IMAGE: &str = "rebuild after changing a container image";
const UNCHANGED: &str = "rebuild with no change";
const BYTES: &str = "baking images";
const BUILD: &str = "build recipe.toml --format qcow2 --out out";
/// About the total size of the default recipe's container images.
const IMAGE_BYTES: u64 = 320 << 20;

fn main() {
    for (part, run) in [("mkosi", against_mkosi as fn()), ("bytes", with_more_bytes), ("download", download)] {
        if is_chosen(part) {
            run();
        }
    }
}

fn against_mkosi() {
    let (project, mut samples) = (Project::warm(), Samples::default());
    project.recipe("[containers]\narchives = ['app']\n[[files]]\nfrom = 'motd'\nto = '/etc/motd'\n");
    project.take_from_default("kubernetes", "usr/bin/*");
    project.take_from_default("containers", "usr/lib/kimg/*");
    project.sh(include_str!("prepare.sh")).arg("prepare").args([repository(), default_image()]).succeeds();
    let change_image = |text: &str| {
        let layout = Layout::new(&project.path("app"));
        let layer = layout.layer(&Layer::default().file("text", text.repeat(1 << 20)).tar(), "");
        layout.name("example.test/app:1", &layout.image("amd64", &[layer]));
    };
    let kimg = || timed(&project, || drop(project.kimg(BUILD).succeeds()));
    let mkosi = || timed(&project, || drop(project.isolated_sh(include_str!("mkosi.sh")).succeeds()));

    for round in 0..rounds() {
        let mut race = |measure| {
            samples.add(measure, "kimg", kimg());
            samples.add(measure, "mkosi", mkosi());
        };
        project.write("motd", "first");
        change_image("first");
        project.sh("rm -rf out cache/made/* cache/receipts mkosi/cache/*").succeeds();
        race(FIRST);
        project.write("motd", round.to_string());
        race(FILE);
        change_image(&format!("{round:5}"));
        race(IMAGE);
        samples.add(UNCHANGED, "kimg", kimg());
    }
    for (measure, target) in [(FIRST, 0.7), (FILE, 0.15), (IMAGE, 0.25)] {
        samples.compare(measure, ["kimg", "mkosi"], target);
    }
    println!("{UNCHANGED}: {}, against a target of 1 s", samples.median(UNCHANGED, "kimg").unwrap().1);
}

fn with_more_bytes() {
    let contenders = [("ten times", 10), ("once", 1)].map(|(contender, count)| {
        let project = Project::warm();
        project.recipe("[containers]\narchives = ['layout']\n");
        Layout::new(&project.path("layout")).fill(count, IMAGE_BYTES);
        (contender, project)
    });
    let (mut samples, mut peak) = (Samples::default(), 0);
    for _ in 0..rounds() {
        for (contender, project) in &contenders {
            samples.add(BYTES, contender, timed(project, || peak = peak.max(peak_memory(&mut project.kimg(BUILD)))));
            project.sh("rm -r out; find cache/made/*.json cache/blobs -type f -newer recipe.toml -delete").succeeds();
        }
    }
    samples.compare(BYTES, ["ten times", "once"], 10.0);
    println!("kimg's memory: at most {} MB, against a target of 256 MB", peak / 1_000_000);
}

fn download() {
    for (what, script) in [
        ("the qcow2 disk under xz", r#"xz --threads=0 --stdout "$0/default.qcow2" | wc -c"#),
        ("the OCI image", r#"cat "$0"/default.oci/blobs/*/* | wc -c"#),
    ] {
        let bytes: u64 = Project::bare().sh(script).arg(default_image()).succeeds().trim().parse().unwrap();
        println!("{what}: {} MB, against a target of 400 MB", bytes / 1_000_000);
    }
}

/// Times `work`. It syncs the disk first, so that no build is timed while its predecessor's data is written out.
fn timed(project: &Project, work: impl FnOnce()) -> f64 {
    project.sh("sync --file-system .").succeeds();
    seconds(work)
}
