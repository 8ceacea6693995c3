package lameduck.dubbo;

/** The Dubbo service. */
public interface Releases {
    String name(String callId);
}
