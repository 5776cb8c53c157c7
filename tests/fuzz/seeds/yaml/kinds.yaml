%YAML 1.1
---
base: &base {on: yes, mode: 0644, big: 0x1F, time: 1:30, real: -1.5e3, none: ~, day: 2027-01-01}
merged:
  <<: [*base]
  "quoted": "a\tb\u00e9"
  ? complex
  : - 'it''s'
    - !!binary aGk=
    - !!str 12
text: |+2
   kept
folded: >-
  one
  two
...
---
- [1, {a: b}]
