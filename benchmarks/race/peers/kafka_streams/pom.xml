<?xml version="1.0" encoding="UTF-8"?>
<!-- Maven only fetches these jars. The harness compiles the sources beside this file against them. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>rowtide</groupId>
  <artifactId>race-kafka-streams</artifactId>
  <version>1</version>
  <packaging>pom</packaging>

  <properties>
    <peer.version>4.4.0</peer.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-streams</artifactId>
      <version>${peer.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.avro</groupId>
      <artifactId>avro</artifactId>
      <version>1.12.1</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
