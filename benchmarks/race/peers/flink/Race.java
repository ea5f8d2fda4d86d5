import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.GlobalConfiguration;
import org.apache.flink.table.api.TableEnvironment;

/** Runs the SQL statements that are its arguments on a local cluster, until the last has finished. */
public final class Race {
  public static void main(String[] statements) throws Exception {
    String here = Race.class.getResource("config.yaml").toURI().resolve(".").getPath();
    Configuration settings = GlobalConfiguration.loadConfiguration(here);
    settings.setString("parallelism.default", setting("PARALLELISM"));
    settings.setString("execution.checkpointing.interval", setting("COMMIT_MS") + " ms");
    settings.setString("execution.checkpointing.dir", "file://" + setting("FOLDER"));
    settings.setString("io.tmp.dirs", setting("FOLDER"));
    settings.setString("table.exec.mini-batch.allow-latency", setting("COMMIT_MS") + " ms");
    // Where nothing waits for a watermark, all that one does is to end a mini-batch early.
    if (setting("GRACE_SECONDS").equals("0")) {
      settings.setString("pipeline.auto-watermark-interval", setting("COMMIT_MS") + " ms");
    }
    var tables = TableEnvironment.create(settings);
    try {
      for (String statement : statements) tables.executeSql(statement).await();
    } catch (Exception error) {
      error.printStackTrace();
      Throwable cause = error;
      while (cause.getCause() != null) cause = cause.getCause();
      System.err.println(cause.toString().lines().findFirst().orElseThrow());
      Runtime.getRuntime().halt(1);
    }
    // Taking the cluster down is no part of the work.
    Runtime.getRuntime().halt(0);
  }

  private static String setting(String name) {
    return System.getenv("RACE_" + name);
  }
}
