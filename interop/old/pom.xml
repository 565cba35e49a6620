<?xml version="1.0" encoding="UTF-8"?>
<!-- The last line of BookKeeper whose bookies have no batch reads. common.sh copies its jars. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>bursar</groupId>
  <artifactId>interop-old</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.apache.bookkeeper</groupId>
      <artifactId>bookkeeper-server</artifactId>
      <version>4.16.6</version>
    </dependency>
  </dependencies>
</project>
