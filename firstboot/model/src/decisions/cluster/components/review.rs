//! Runs all checks on a `components` table.

use super::{
    flags, kubelet,
    scope::{Fault, Scope},
};
use crate::formats::node::{Components, components::runs};

impl Scope<'_> {
    /// Returns the faults in the settings of the components that these nodes run.
    pub fn faults(&self, components: &Components) -> Vec<Fault> {
        let mut faults = flags::faults(components, self.cluster);
        faults.extend(kubelet::faults(&components.kubelet, self));
        faults.extend(kubelet::flag_faults(&components.kubelet_flags));
        faults.retain(|fault| fault.keys.first().is_some_and(|component| runs(self.roles, component)));
        faults
    }

    /// Returns a fault for each component that has settings but does not run on these nodes.
    pub(crate) fn idle_tables(&self, components: &Components) -> Vec<Fault> {
        let tables = serde_json::json!(components);
        let is_set = |table: &serde_json::Value| table.as_object().is_some_and(|table| !table.is_empty());
        let fault = |(component, _): (&String, _)| Fault {
            keys: vec![component.clone()],
            message: format!(
                "nodes with the roles {} run no {component}, so this would be ignored; move it to the top of the file",
                self.roles
            ),
        };
        let tables = tables.as_object().into_iter().flatten();
        tables.filter(|(component, table)| is_set(table) && !runs(self.roles, component)).map(fault).collect()
    }
}
