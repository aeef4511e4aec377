import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.ScanArgs;
import io.lettuce.core.ScanIterator;
import java.util.Map;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.params.ScanParams;

/** Uses a node through Jedis and Lettuce at their defaults, and prints what they were told. */
public class Clients {
  public static void main(String[] arguments) {
    String url = arguments[0];
    try (var jedis = new Jedis(java.net.URI.create(url), 60_000)) {
      jedis.mset("j1", "one", "j2", "x".repeat(65536));
      var pipeline = jedis.pipelined();
      pipeline.setex("j3", 3600, "three");
      var large = pipeline.get("j2");
      pipeline.sync();
      var options = new ScanParams().match("j*").count(2);
      var rest = jedis.scan(jedis.scan("0", options).getCursor(), options);
      System.out.println(
          "jedis " + large.get().length() + jedis.mget("j1", "no") + rest.getResult() + jedis.del("j1"));
    }
    var client = RedisClient.create(RedisURI.create(url));
    try (var connection = client.connect()) {
      var lettuce = connection.sync();
      lettuce.mset(Map.of("l1", "one", "l2", "two"));
      var keys = ScanIterator.scan(lettuce, ScanArgs.Builder.matches("l*").limit(1)).stream().toList();
      System.out.println("lettuce " + lettuce.get("j3") + keys + lettuce.get("no") + lettuce.ttl("no"));
    } finally {
      client.shutdown();
    }
  }
}
