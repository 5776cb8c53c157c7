# Kubernetes lets a kubelet fill in its Node's provider id, and so pass for another machine with the cloud's controller.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kimg-provider-ids
spec:
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [nodes] }
  matchConditions:
    - name: kubelets
      expression: request.userInfo.username.startsWith('system:node:')
  validations:
    - expression: has(object.spec.providerID) == (oldObject != null && has(oldObject.spec.providerID))
      reason: Forbidden
      message: only a control plane or a cloud controller sets a provider id
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kimg-provider-ids
spec:
  policyName: kimg-provider-ids
  validationActions: [Deny]
