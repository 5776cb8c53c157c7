## template: jinja
#cloud-config
{% set names = ds.meta_data.local_hostname.split('.') + ['b'] %}
hostname: {{ v1.local_hostname | lower | replace('_', '-') | default('x') }}
runcmd:
{% for name in names | sort | unique if name is string %}
  - echo {{ loop.index * 2 }} {{ name[:3].upper() | trim | indent(2) }} {{ names | join(',') | length }} {{ name | tojson }}
{% endfor %}
