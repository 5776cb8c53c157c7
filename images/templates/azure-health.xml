<?xml version="1.0" encoding="utf-8"?>
<Health>
  <GoalStateIncarnation>@INCARNATION@</GoalStateIncarnation>
  <Container>
    <ContainerId>@CONTAINER@</ContainerId>
    <RoleInstanceList>
      <Role>
        <InstanceId>@INSTANCE@</InstanceId>
        <Health>@HEALTH@</Health>
      </Role>
    </RoleInstanceList>
  </Container>
</Health>
