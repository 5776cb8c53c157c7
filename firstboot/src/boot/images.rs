//! Starts containerd, and registers the baked images with it.

use std::time::Duration;

use kimg_model::{api::status::Stage, formats::image::Image, values::secret::Secret};

use crate::{
    containerd::{self, Containerd},
    system::{
        supervisor::{Next, Supervisor},
        task::Task,
    },
};

pub fn start_containerd(image: &Image, proxy: &[(&str, Secret)], supervisor: &Supervisor) -> Containerd {
    let Supervisor { machine, progress, .. } = supervisor;
    progress.enter(Stage::Images);
    let containerd = progress.retry(Task::Containerd, || containerd::start(machine, image, proxy));
    let registered = progress.retry(Task::Images, || {
        containerd.change_over(image)?;
        containerd.register(&image.containers)
    });
    progress.note(&format!("registered {registered} of {} baked images", image.containers.len()));
    let (client, running) = (containerd.clone(), image.clone());
    supervisor.repeat(Task::VanishedLayers, Duration::ZERO, move |supervisor| {
        let outcome = client.sweep(&running);
        supervisor.progress.check_as_warning(Task::VanishedLayers, &outcome);
        if outcome.is_ok() { Next::Done } else { Next::After(Duration::from_secs(5)) }
    });
    let (client, images) = (containerd.clone(), image.containers.clone());
    supervisor.spawn(Task::LowerLayers, move |Supervisor { progress, .. }| {
        progress.retry(Task::LowerLayers, || client.register_lower_layers(&images));
    });
    containerd
}
